//! `[[references]]` for a database that declares no foreign keys.

use super::init;
use crate::harness::Lab;

#[test]
fn references_are_suggested_where_the_rows_bear_them_out_and_a_subset_follows_them() {
    let lab = Lab::start(
        r"create table users (id int primary key, email text);
          create table plans (id int primary key);
          create table blog_posts (id int primary key, user_id int, plan_id int, parent_id int);
          create table notes (id int primary key, owner_type text, owner_id bigint);
          create table likes (id int primary key, user_id int, user_type text, target_type text, target_id int);
          create table orders (id int primary key, user_id int references users);
          create table drafts (id int primary key, blog_post_id int);
          insert into users select n from generate_series(1, 20) n; insert into plans values (1);
          insert into blog_posts select n, n, n + 100, nullif(n - 1, 0) from generate_series(1, 20) n;
          insert into notes values (1, 'User', 1), (2, 'App\Models\BlogPost', 2), (3, 'Canary::User', 3), (4, 'Plan', 99);
          insert into likes values (1, 1, 'guest', null, null)",
    );
    let proposal = init(&lab).0;
    let config: toml::Table = proposal.parse().unwrap();
    let line = |reference: &toml::Value| {
        let parts = ["from", "to", "when"].into_iter().filter_map(|key| reference.get(key)?.as_str());
        parts.collect::<Vec<_>>().join(" ").replace("public.", "")
    };
    assert_eq!(
        config["references"].as_array().unwrap().iter().map(line).collect::<Vec<_>>(),
        [
            "blog_posts(user_id) users(id)",
            "blog_posts(parent_id) blog_posts(id)",
            "drafts(blog_post_id) blog_posts(id)",
            "likes(user_id) users(id)",
            r"notes(owner_id) blog_posts(id) owner_type == 'App\\Models\\BlogPost'",
            "notes(owner_id) users(id) owner_type == 'User'",
        ]
    );
    for note in [
        "# 20 of 20 sampled values are there",
        "# REVIEW: by its name alone",
        "public.notes.owner_id may be polymorphic, but no table was found for 2 sampled values of owner_type",
        "public.likes.target_id may be polymorphic, but no value of target_type was sampled",
    ] {
        assert!(proposal.contains(note), "{note}: {proposal}");
    }
    lab.assert_nowhere("Canary");

    let config = std::fs::read_to_string(lab.path("config.toml")).unwrap();
    lab.write(
        "config.toml",
        config + "[[rules]]\ntables = ['public.users']\nwhere = 'id < 5'\ncascade = true",
    );
    lab.walmask(&["check"]).succeeded().says("reach the recipient in full: public.plans.");
}
