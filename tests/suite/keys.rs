//! Where the masking key is, who can read the state, and changing the key.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::harness::{KEY, Lab, hash_with};

const NEW_KEY: &str = "another-key-that-is-long-enough-9876543210";
const SHOP: &str = "
    create table users (email text primary key); create table orders (id int primary key, email text references users);
    insert into users values ('ada'), ('alan'); insert into orders values (1, 'ada')";

fn shop() -> Lab {
    let lab = Lab::start(SHOP);
    lab.mask("*.email", "hash");
    lab
}

#[test]
fn a_new_key_and_resync_all_leave_files_and_postgres_wholly_under_that_key() {
    let lab = shop();
    let replica = lab.add_replica("staging", "");
    lab.env("RUST_LOG", "trace");
    lab.catch_up();
    lab.sql("insert into users values ('grace'); delete from users where email = 'alan'");

    lab.env("WALMASK_KEY", NEW_KEY);
    lab.assert_refused("rules-changed").says("resync");
    lab.walmask(&["resync", "--all", "--sink", "lake"]).succeeded();
    lab.assert_refused("rules-changed");
    lab.walmask(&["resync", "--all"]).succeeded();
    lab.catch_up();
    lab.sql("insert into orders values (2, 'grace')");
    lab.catch_up();

    let masked = |email: &str| hash_with(NEW_KEY, "hash", email);
    for (table, key) in [("users", "email"), ("orders", "id")] {
        lab.assert_replays(table, key, |row| row["email"] = masked(row["email"].as_str().unwrap()).into());
    }
    let joined = "select email from users full join orders using (email) order by id";
    assert_eq!(replica.values(joined), ["ada", "grace"].map(masked));
    lab.walmask(&["verify"]).succeeded();
    lab.assert_nowhere(&hash_with(KEY, "hash", "grace"));

    lab.env("WALMASK_KEY", KEY);
    lab.assert_refused("rules-changed");
    for key in [KEY, NEW_KEY] {
        lab.assert_nowhere(key);
    }
}

#[test]
fn no_mistake_in_the_config_shows_the_key() {
    let lab = shop();
    for line in [
        format!("key = {KEY}"),
        format!("key = \"{KEY}"),
        format!("key = [\"{KEY}\"]"),
        format!("key = \"${{{KEY}}}\""),
        format!("kye = \"{KEY}\""),
        format!("key = \"{}\"", &KEY[..31]),
    ] {
        lab.write("config.toml", format!("[source]\nurl = '${{SOURCE_URL}}'\n[masking]\n{line}\n"));
        lab.walmask(&["check"]).exited(2).never_says(&KEY[..31]);
    }
}

#[test]
fn the_state_is_its_owner_s_alone_whatever_the_umask() {
    for is_made_beforehand in [false, true] {
        let lab = shop();
        lab.set("sinks.0.path", "-");
        lab.unset("sinks.0.roll_seconds");
        if is_made_beforehand {
            fs::create_dir(lab.path("state")).unwrap();
            fs::set_permissions(lab.path("state"), Permissions::from_mode(0o755)).unwrap();
        }
        for arguments in [["run", "--until-caught-up"], ["resync", "--all"]] {
            lab.launch(&mut lab.command_after("umask 0", &arguments)).wait().succeeded();
        }

        let files = lab.all_files("state");
        assert!(files.len() >= 6, "{files:?}");
        for path in files.iter().chain([&lab.path("state")]) {
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_running_process_holds_one_copy_of_the_key_and_none_of_the_password_file() {
    let lab = shop();
    let running_with = |key: &str| {
        lab.set("masking.key", key);
        let running = lab.stream();
        lab.wait_for_events(&running, 3);
        running
    };
    lab.write("passwords", format!("*:*:*:*:{}\n# the end of the password file", lab.cluster.password()));
    fs::set_permissions(lab.path("passwords"), Permissions::from_mode(0o600)).unwrap();
    lab.env("SOURCE_URL", &format!("{}?passfile=passwords", lab.url_as("postgres", "")));
    lab.write("key", format!("{NEW_KEY}\r\n"));

    for key in [NEW_KEY, "${file:key}"] {
        let running = running_with(key);
        // An allocator writes over the start of what is freed.
        assert_eq!(running.copies_on_the_heap(&NEW_KEY[16..]), 1, "{key}");
        assert_eq!(running.copies_on_the_heap("the end of the password file"), 0);
        running.stop();
    }
}

#[test]
fn white_space_at_an_end_of_a_key_is_refused_unless_rows_were_masked_under_it() {
    let (lab, padded) = (shop(), format!("{KEY} "));
    for key in [&padded, &format!("\t{KEY}"), &format!("{KEY}\u{a0}\n")] {
        lab.env("WALMASK_KEY", key);
        lab.assert_refused("bad-value").says("white space").never_says(KEY);
    }
    for command in ["check", "copy"] {
        lab.walmask(&[command]).refused("bad-value");
    }
    lab.env("WALMASK_KEY", &format!("\u{feff}{KEY}\r\n"));
    lab.catch_up();

    lab.env("WALMASK_KEY", &padded);
    lab.walmask(&["resync", "--all"]).succeeded();
    lab.assert_refused("bad-value");
    lab.walmask(&["run", "--until-caught-up", "--accept-change"]).succeeded();
    lab.sql("insert into users values ('grace')");
    let [insert] = lab.deliver();
    assert_eq!(insert.after("email"), &hash_with(&padded, "hash", "grace"));
}
