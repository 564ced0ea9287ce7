use super::*;
use crate::{CompositionConfig, FunctionConfig};

/// The names of a struct's fields, from its `Debug`.
fn fields(config: impl std::fmt::Debug) -> Vec<String> {
    let text = format!("{config:#?}");
    let lines = text.lines().filter_map(|line| line.strip_prefix("    ")?.split_once(':'));
    lines.map(|(name, _)| name.to_owned()).filter(|name| !name.starts_with(' ')).collect()
}

#[test]
fn every_public_field_is_a_setting() {
    let of_function: Vec<_> = Setting::<FunctionConfig>::names().chain(["reference"]).collect();
    assert_eq!(fields(FunctionConfig::default()), of_function);
    let of_composition: Vec<_> = Setting::<CompositionConfig>::names().chain(["since"]).collect();
    assert_eq!(fields(CompositionConfig::default()), of_composition);
}

/// Valid texts for a kind. At least one of them is not the default of any setting.
fn examples(kind: &Kind) -> Vec<String> {
    let texts: &[&str] = match kind {
        Kind::Boolean => &["true", "false"],
        Kind::Integer(range) => return vec![range.start().to_string(), range.end().to_string()],
        Kind::Duration(_) => &["1234ms"],
        Kind::Word(words) => words,
        Kind::Text(check) if check("Europe/Lisbon").is_ok() => &["Europe/Lisbon"],
        Kind::Text(_) => &["0 6 * * MON-FRI"],
        Kind::Memory => &["64KiB", "4GiB"],
        Kind::Backend => &["mmu"],
        Kind::MediaType => &["text/html"],
        Kind::Queue | Kind::SetNames | Kind::Callees | Kind::Arguments => &["word"],
        Kind::ExitCodes => &["255"],
        Kind::Environment => &["A=1=2"],
    };
    texts.iter().map(|&text| text.into()).collect()
}

fn assert_kinds_suit_fields<C: Config>() {
    for setting in C::SETTINGS {
        setting.check(&setting.get(&C::default())).unwrap();
        let mut changed = Vec::new();
        for text in examples(&setting.kind) {
            let mut config = C::default();
            setting.read(&mut config, &[&text]).unwrap();
            assert_eq!(setting.spell(&config), [text]);
            changed.extend(Setting::changed_in(&config).map(Setting::name));
        }
        changed.dedup();
        assert_eq!(changed, [setting.name()]);
    }
}

/// The compiler does not know whether a row's kind suits the type of its field.
#[test]
fn every_setting_is_spelt_as_it_was_read_and_changes_only_itself() {
    assert_kinds_suit_fields::<FunctionConfig>();
    assert_kinds_suit_fields::<CompositionConfig>();
}

/// It is stored, and shown, as one text.
#[test]
fn no_setting_of_a_composition_is_a_list() {
    assert!(CompositionConfig::SETTINGS.iter().all(|it| it.kind.arity() == Arity::One));
}
