//! What is read from the text of scripts.

use super::outline::{Kind, Outline};

/// The parameters as `name:form[]?`, or what else the script is.
fn read(script: &str) -> String {
    match Outline::of(script.as_bytes()).kind {
        Kind::Handler { signature: Some(signature), .. } => {
            let parameters = signature.parameters.iter().map(|it| {
                let (list, optional) =
                    ("[]".repeat(it.is_list.into()), "?".repeat(it.is_optional.into()));
                format!("{}:{}{list}{optional}", it.name, it.form)
            });
            parameters.collect::<Vec<_>>().join(" ")
        }
        Kind::Handler { .. } => "unseen".into(),
        Kind::Program => "program".into(),
        Kind::Mistake { line, message } => format!("{line}: {message}"),
    }
}

#[test]
fn lines_may_end_in_any_way() {
    for end in ["\n", "\r\n", "\r"] {
        let script =
            "// A comment.\nconst a = '\\\n{'\nexport function handler(a) {}".replace('\n', end);
        assert_eq!(read(&script), "a:text");
        assert!(read(&script.replace("handler", "handle")).starts_with("4: "));
    }
}

#[test]
fn finds_the_handler_however_it_is_exported() {
    for script in [
        "export function handler(a) {}",
        "export async function handler(a,) {}",
        "export const handler = a => 1",
        "export const handler = async (a) => 1",
        "export const handler: Handler<(x: X) => Y> = async function (a) {}",
        "export const handler = <T,>(a): Promise<T> => 1",
        "export const handler = tools.logged(timed(async (a) => 1), {})",
        "export default function handler(a) {}",
        "export default { async handler(a) {} }",
        "const greet = (a) => 1\nexport { other, greet as handler }",
        "exports.handler = function (a) {}",
        "exports['handler'] = (a) => 1",
        "exports.handler = void 0;\nexports.handler = handler;\nfunction handler(a) {}",
        "module.exports.handler = async a => 1",
        "async function handler(a) {}\nmodule.exports = { other: 1, handler }",
        "module.exports = { handler: (a) => 1 }",
        "function handler(a) {}\nmodule.exports = handler",
        "#!/usr/bin/node\nexport { handler }\nfunction handler(a) { function handler(b) {} }",
        "const s = '{', r = /[/{'`]/, t = `${`}`} ${{ a: '`' }.a} {`, d = 1 / 2; // (\nexport function handler(a) {}",
        "/* export function handler(b) {} */ export function handler(/* c, */ a) {}",
    ] {
        assert_eq!(read(script), "a:text", "{script}");
    }
    for script in
        ["export { handler } from './a.js'", "export * from './a.js'", "exports.handler = make(1)"]
    {
        assert_eq!(read(script), "unseen", "{script}");
    }
}

#[test]
fn takes_forms_from_types_comments_and_defaults() {
    let handler =
        |before: &str, list: &str| read(&format!("{before}\nexport function handler({list}) {{}}"));
    assert_eq!(
        handler("", "a = 1, b = -0.5, c = true, d = {}, e = [], f = 'x,y', g = 2n"),
        "a:number? b:number? c:boolean? d:json? e:text[]? f:text? g:bigint?"
    );
    assert_eq!(
        handler(
            "",
            "a: Buffer, b: Record<string, number>, c?: dandelion.Item[], d: Array<number> = []"
        ),
        "a:bytes b:json c:item[]? d:number[]?"
    );
    assert_eq!(
        handler(
            "type Size =\n | 'big'\n | 'small'\ntype Id = number;\ninterface User { id: Id }",
            "a: Size, b: readonly Id[], c: User | undefined, d: number[][], e: { x: string }, f: [string, number]"
        ),
        "a:text b:number[] c:json? d:json[] e:json f:json"
    );
    assert_eq!(
        handler(
            "/**\n * It's a/b.\n * @param {number} a The user's\n * @param {import('dandelion').Item[]} [b]\n \
             * @param {'x' | 'y'} c\n * @param {{ x: number }=} d */",
            "a, b, c, d, e"
        ),
        "a:number b:item[]? c:text d:json? e:text"
    );
    let expected = "a:number b:bytes? c:text?";
    assert_eq!(handler("", "{ a, b: bytes, c = '' }: { a: number; b?: Buffer }"), expected);
    assert_eq!(
        handler("interface In {\n a: number\n b?: Buffer\n}", "{ a, b, c = '' }: In"),
        expected
    );
    let doc = "/** @param {object} in\n@param {number} in.a\n@param {Buffer} [in.b] */";
    assert_eq!(handler(doc, "{ a, b, c = '' }"), expected);
    assert!(handler("", "a: Date").starts_with("2: `a` has the type `Date`"));
    assert!(handler("", "...all").contains("needs a name"));
}

#[test]
fn tells_a_program_from_a_mistake() {
    for script in [
        "console.log(1)",
        "function handler() {}\nhttp.createServer(handler)",
        "function main() {}\nmodule.exports = main\nif (require.main === module) main()",
        "import './run.js'",
        "export const a = 1\n;(async () => {})()",
    ] {
        assert_eq!(read(script), "program", "{script}");
    }
    for (script, advice) in [
        ("\nfunction handler(a) {}", "2: the script exports no `handler`; write `export`"),
        ("console.log(1)\nexports.Handler = () => 1", "did you mean `handler` for `Handler`?"),
        ("export function hanlder() {}", "did you mean `handler` for `hanlder`?"),
        ("const a = 1\nexport function greet() {}", "export `greet` as `handler`"),
        ("export default (a) => 1", "export `default` as `handler`"),
        ("// nothing", "is empty"),
    ] {
        assert!(read(script).contains(advice), "{script}: {}", read(script));
    }
}

#[test]
fn fuzz_any_text_has_an_outline() {
    let pieces: Vec<_> =
        "export ,exports,module,default ,function ,const ,type ,interface ,handler,async ,a,Array,\
                          /** @param {,*/,(,),{,},[,],<,>,=,=>,:,.,|,;,?,`,${,',/,\\,\n,\r,é"
            .split(',')
            .chain([",", "export function handler(", ") {}"])
            .collect();
    let mut tally = dandelion_test_support::Tally::default();
    for mut round in dandelion_test_support::rounds(10_000) {
        let [before, within, after] = [12, 8, 2].map(|count| {
            (0..round.usize(..count)).map(|_| *round.pick(&pieces)).collect::<String>()
        });
        let script = format!("{before}\nexport function handler({within}) {{}}{after}");
        tally.count(matches!(Outline::of(script.as_bytes()).kind, Kind::Handler { .. }));
    }
    tally.assert_both_sides();
    assert_eq!(read(&format!("{}a()", "(".repeat(100_000))), "program");
}
