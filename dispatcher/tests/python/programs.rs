//! Scripts without a handler.

use crate::support::{benches, texts};

#[tokio::test]
async fn a_script_without_a_handler_is_a_program() {
    for mut bench in benches() {
        bench.config.args = ["tool", "-v"].map(String::from).into();
        bench.config.inputs.push("more".into());
        bench.config.outputs.push("files".into());
        bench.put(
            "import atexit, logging, sys
handler = logging.StreamHandler()
atexit.register(print, 'bye')
left_open = open('/out/files/a', 'w')
if __name__ == '__main__':
    left_open.write(open('/in/more/0').read())
    print(sys.argv, input().upper())",
        );
        let outcome = bench.call(&[&["word\n"], &["more"]]).await.unwrap();
        assert_eq!(texts(&outcome, "stdout"), ["['tool', '-v'] WORD\nbye\n"]);
        assert_eq!(texts(&outcome, "files"), ["more"]);
    }
}

#[tokio::test]
async fn a_program_chooses_its_exit_code() {
    for bench in benches() {
        bench.put("exit(int(input()))");
        assert_eq!(bench.text(&[&["0"]]).await, "");
        assert_eq!(bench.call(&[&["3"]]).await.unwrap_err().exit_code(), Some(3));
    }
}

#[tokio::test]
async fn what_a_deterministic_program_draws_follows_from_inputs_that_it_has_not_read() {
    for mut bench in benches() {
        bench.config.deterministic = true;
        bench.put("import random\nprint(random.random())");
        assert_ne!(bench.text(&[&["1"]]).await, bench.text(&[&["2"]]).await);
    }
}

#[test]
fn a_script_takes_no_further_implementation() {
    for bench in benches() {
        bench.put("print(1)");
        let error = bench.dispatcher.add_implementation("f", "print(2)").unwrap_err();
        assert!(error.detail().contains("it is a script"), "{error}");
    }
}
