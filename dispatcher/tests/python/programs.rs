//! Scripts without a handler.

use crate::support::{rigs, texts};

#[tokio::test]
async fn a_script_without_a_handler_is_a_program() {
    for mut rig in rigs() {
        rig.config.args = ["tool", "-v"].map(String::from).into();
        rig.config.inputs.push("more".into());
        rig.config.outputs.push("files".into());
        rig.put(
            "import atexit, logging, sys
handler = logging.StreamHandler()
atexit.register(print, 'bye')
left_open = open('/out/files/a', 'w')
if __name__ == '__main__':
    left_open.write(open('/in/more/0').read())
    print(sys.argv, input().upper())",
        );
        let outcome = rig.call(&[&["word\n"], &["more"]]).await.unwrap();
        assert_eq!(texts(&outcome, "stdout"), ["['tool', '-v'] WORD\nbye\n"]);
        assert_eq!(texts(&outcome, "files"), ["more"]);
    }
}

#[tokio::test]
async fn a_program_chooses_its_exit_code() {
    for rig in rigs() {
        rig.put("exit(int(input()))");
        assert_eq!(rig.text(&[&["0"]]).await, "");
        assert_eq!(rig.call(&[&["3"]]).await.unwrap_err().exit_code(), Some(3));
    }
}

#[tokio::test]
async fn what_a_deterministic_program_draws_follows_from_inputs_that_it_has_not_read() {
    for mut rig in rigs() {
        rig.config.deterministic = true;
        rig.put("import random\nprint(random.random())");
        assert_ne!(rig.text(&[&["1"]]).await, rig.text(&[&["2"]]).await);
    }
}

#[test]
fn a_script_takes_no_further_implementation() {
    for rig in rigs() {
        rig.put("print(1)");
        let error = rig.dispatcher.add_implementation("f", "print(2)").unwrap_err();
        assert!(error.detail().contains("it is a script"), "{error}");
    }
}
