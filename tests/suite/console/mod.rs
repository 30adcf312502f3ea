//! The web console: over plain HTTP, and in Chromium.

mod browser;
mod guards;
mod holdups;
mod overview;
mod pages;
mod playground;
mod plugins;
mod recipients;

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;
use walmask::demo::scrape::Response;

use crate::harness::{Lab, Running};

const TOKEN: &str = "a-token-for-the-console";
const USERS: &str = "create table users (id int primary key, email text, plan text);
                     insert into users values (1, 'raw@source.test', 'raw plan')";
const RULES: &str = r#"# People
[[rules]]
tables = ["public.users"]
keep = ["id", "plan"]
mask = [{ columns = ["email"], with = "hash" }]  # joins with the CRM
"#;

fn shop() -> Lab {
    let lab = Lab::start(USERS);
    lab.rules(RULES);
    lab
}

/// `request` is a method and a path. `Host` is the server's own unless `headers` has one.
fn send(running: &Running, request: &str, headers: &[&str], body: &str) -> Response {
    let address = running.address();
    let mut head = format!("{request} HTTP/1.0\r\nContent-Length: {}\r\n", body.len());
    let own = format!("Host: {address}");
    let host = Some(&*own).filter(|_| !headers.iter().any(|header| header.starts_with("Host:")));
    headers.iter().copied().chain(host).for_each(|header| head += &format!("{header}\r\n"));

    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
    // A server that refuses may close before it has read everything. What it had said by then is still read.
    let _ = stream.write_all(format!("{head}\r\n{body}").as_bytes());
    let _ = stream.read_to_end(&mut answer);
    Response::parse(&String::from_utf8(answer).unwrap()).unwrap()
}

fn post(running: &Running, job: &Value) -> Response {
    send(running, "POST /api/playground", &["Content-Type: application/json"], &job.to_string())
}

#[track_caller]
fn parsed(response: Response) -> Value {
    assert_eq!(response.status, 200, "{}", response.body);
    serde_json::from_str(&response.body).unwrap()
}

#[track_caller]
fn play(running: &Running, job: Value) -> Value {
    parsed(post(running, &job))
}

fn state(running: &Running) -> Value {
    parsed(running.get("/api/state"))
}

fn review(running: &Running) -> Value {
    parsed(running.get("/api/review"))
}

fn codes(view: &Value) -> Vec<&str> {
    view["problems"].as_array().unwrap().iter().map(|problem| problem["code"].as_str().unwrap()).collect()
}
