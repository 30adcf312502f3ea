//! Who may use the console, and how much of it.

use std::thread;

use serde_json::json;

use super::{TOKEN, play, post, send, shop};

const OPEN_ROUTES: [&str; 3] = ["GET /metrics", "GET /healthz", "GET /readyz"];
const API: [&str; 4] = ["GET /api/state", "GET /api/review", "GET /api/masks", "POST /api/playground"];
const JSON: &str = "Content-Type: application/json";

#[test]
fn it_answers_only_to_its_own_names_and_pages() {
    let lab = shop();
    lab.set("http.hosts", vec!["Walmask.internal"]);
    let running = lab.stream();
    for (host, origin, status) in [
        ("localhost:8000", None, 200),
        ("[::1]:8000", Some("http://[::1]:8000"), 200),
        ("walmask.internal", Some("https://walmask.internal"), 200),
        ("rebound.test", None, 403),
        ("rebound.test", Some("http://rebound.test"), 403),
        ("localhost.rebound.test", None, 403),
        ("rebound.test@localhost", None, 403),
        ("192.0.2.1", None, 403),
        ("", None, 403),
        ("localhost:8000", Some("http://localhost:8001"), 403),
        ("localhost:8000", Some("http://other.test"), 403),
        ("localhost:8000", Some("null"), 403),
    ] {
        let (host, origin) = (format!("Host: {host}"), origin.map(|origin| format!("Origin: {origin}")));
        let headers: Vec<_> = [JSON, &host].into_iter().chain(origin.as_deref()).collect();
        for request in API.into_iter().chain(["GET /", "GET /assets/main.js"]) {
            let response = send(&running, request, &headers, "{}");
            assert_eq!(response.status, status, "{request} {headers:?}");
            assert!(response.head.contains("content-security-policy: default-src 'none';"));
        }
        assert_eq!(OPEN_ROUTES.map(|it| send(&running, it, &headers, "").status), [200; 3]);
    }
    assert!(send(&running, "GET /", &["Host: other.test"], "").body.contains("`[http] hosts`"));
    running.stop();
}

#[test]
fn a_token_guards_all_but_the_metrics_the_health_routes_and_the_empty_page() {
    let lab = shop();
    lab.write("token", format!("{TOKEN}\r\n"));
    lab.set("http.token", "${file:token}");
    let running = lab.stream();
    let statuses = |header: &str| API.map(|request| send(&running, request, &[JSON, header], "{}").status);

    for wrong in ["", "Bearer", &format!("Bearer {TOKEN}x"), &format!("Bearer {}", &TOKEN[1..]), TOKEN] {
        assert_eq!(statuses(&format!("Authorization: {wrong}")), [401; 4], "{wrong}");
    }
    assert_eq!(statuses(&format!("Cookie: token={TOKEN}")), [401; 4]);
    assert_eq!(statuses(&format!("Authorization: bearer {TOKEN}")), [200; 4]);
    assert_eq!(OPEN_ROUTES.map(|it| send(&running, it, &[], "").status), [200; 3]);
    assert_eq!(running.get("/").status, 200);
    running.stop();
    lab.assert_nowhere(TOKEN);
}

#[test]
fn a_weak_or_missing_token_is_refused_by_the_commands_that_need_it() {
    let lab = shop();
    lab.set("http.token", "too-short");
    lab.assert_refused("bad-value").says("`token`").never_says("too-short").never_says("listening");
    lab.set("http.token", "${NO_SUCH_TOKEN}");
    lab.walmask(&["check"]).refused("missing-variable");
    lab.walmask(&["status"]).succeeded();
    lab.set("http.hosts", vec!["https://walmask.internal"]);
    lab.walmask(&["status"]).refused("bad-value").says("`hosts`");
}

#[test]
fn a_malformed_or_oversized_request_is_refused_with_the_reason() {
    let lab = shop();
    let running = lab.stream();
    let deep = format!("rules = {}", "[".repeat(100_000));
    for (job, status, reason) in [
        (json!({ "files": { "config.toml": "#".repeat(4 << 20) } }), 413, "4 MB"),
        (json!({ "files": { "../other.toml": "" } }), 400, "no file ../other.toml"),
        (json!({ "table": "public.users", "rows": vec![json!({}); 21] }), 400, "20 rows"),
        (json!({ "table": "public.users", "rows": [{ "plan": "x".repeat(70_000) }] }), 400, "64 kB"),
        (json!({ "tables": 1 }), 400, "malformed"),
        (json!({ "files": { "config.toml": deep } }), 200, "config-syntax"),
    ] {
        let response = post(&running, &job);
        assert_eq!(response.status, status, "{reason}");
        assert!(response.body.contains(reason), "{}", response.body);
    }
    assert_eq!(send(&running, "POST /api/playground", &["Content-Type: text/plain"], "{}").status, 415);
    running.stop();
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_job_that_hangs_keeps_other_jobs_out_until_its_time_is_up_and_holds_up_nothing_else() {
    let lab = shop();
    lab.plugin("faulty", "faulty");
    lab.set("plugins.faulty.timeout_ms", 30_000);
    lab.mask("users.plan", "faulty.spin");
    let running = lab.stream();
    let hanging = json!({ "table": "public.users", "rows": vec![json!({ "plan": "poison" }); 20] });
    let admitted =
        |job| running.wait_for("a turn", || Some(post(&running, job)).filter(|it| it.status != 429));

    thread::scope(|scope| {
        let hung = scope.spawn(|| admitted(&hanging));
        running.wait_until("the playground to be busy", || post(&running, &json!({})).status == 429);
        assert_eq!(["/metrics", "/healthz", "/api/state"].map(|it| running.get(it).status), [200; 3]);
        lab.sql("insert into users values (2, 'b', 'c')");
        lab.wait_for_events(&running, 2);
        let hung = hung.join().unwrap();
        // The plugin's time and the request's end together, and either may be noticed first.
        assert!(hung.status == 503 || hung.body.contains("the time for trying it is up"), "{hung:?}");
    });
    running.wait_until("the playground to be free", || post(&running, &json!({})).status == 200);
    assert_eq!(play(&running, json!({}))["verdict"], "passes");
    running.stop();
}
