//! Each mistake is refused with a remedy that works.

use super::{files, rule};
use crate::harness::Lab;

#[test]
fn each_mistake_is_refused_and_its_remedy_works() {
    let lab = Lab::start(
        "create table users (id int primary key, email text unique);
         create table notes (id int primary key, owner_id int, author text)",
    );
    let all = format!("{}[[rules]]\ntables = ['public.*']\nkeep = ['*']\n", files("partner", ""));
    let reference =
        |from, to| format!("{all}[[references]]\nfrom = 'public.notes({from})'\nto = 'public.users({to})'\n");
    let hashed = |table, column| {
        rule("partner", table, &format!("mask = [{{ columns = ['{column}'], with = 'hash' }}]"))
    };
    let by_email = reference("author", "email") + &hashed("users", "email");
    let only = |sinks| format!("{all}sinks = [{sinks}]");
    let cascade = all.clone() + &rule("partner", "users", "cascade = true");
    let marked = |column| format!("watermark = {{ recipient = 'a', columns = ['public.notes.{column}'] }}");
    let watermark = |column| reference("author", "email") + &files("marked", &marked(column));
    for (wrong, code, says, mended) in [
        (only("'lake', 'partnr'"), "unknown-sink", "did you mean `partner`?", only("'lake', 'partner'")),
        (
            only("'lake'"),
            "unknown-sink",
            "add \"partner\" to the `sinks` of a rule",
            only("'lake', 'partner'"),
        ),
        (reference("author", "id"), "bad-reference", "name columns of one type", reference("owner_id", "id")),
        (cascade.clone(), "missing-key", "add the `where`", cascade + "where = 'id > 0'"),
        (
            by_email.clone(),
            "foreign-key-mismatch",
            "(for sink partner)",
            by_email + &hashed("notes", "author"),
        ),
        (watermark("author"), "watermark-refused", "[[references]] joins by it", watermark("owner_id")),
    ] {
        lab.rules(&wrong);
        lab.assert_refused(code).says(says);
        lab.walmask(&["check", "--rules-only"]).refused(code);
        lab.rules(&mended);
        lab.walmask(&["check"]).succeeded();
    }
}
