//! A relay between walmask and a server, which can stall or cut its connections, also at an exact row.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use memchr::memmem;

use super::{Lab, Replica, Running};

/// A marker that arrives in two reads is found as long as it is no longer than this.
const LONGEST_MARKER: usize = 64;

pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    released: Condvar,
}

#[derive(Default)]
struct State {
    marker: Option<String>,
    holding: bool,
    stalled: bool,
    /// Whether the stall has kept anything back.
    delayed: bool,
    refusing: bool,
    closed: bool,
    /// Both ends of each open connection, by its number.
    connections: HashMap<usize, [TcpStream; 2]>,
}

impl Lab {
    /// Sends every later command's connections through a proxy.
    pub fn proxy(&self) -> Proxy {
        let (proxy, url) = self.proxied_url();
        self.env("SOURCE_URL", &url);
        proxy
    }

    fn proxied_url(&self) -> (Proxy, String) {
        let proxy = Proxy::start(self.cluster.port());
        let at = |port| format!(":{port}/");
        let url = self.url().replace(&at(self.cluster.port()), &at(proxy.port));
        (proxy, url)
    }
}

impl Replica<'_> {
    /// Sends the sink's connections through a proxy.
    pub fn proxy(&self) -> Proxy {
        let (proxy, url) = self.proxied_url();
        self.connect_with(&url);
        proxy
    }
}

impl Proxy {
    pub fn start(server_port: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        let shared = Arc::clone(&proxy.shared);
        thread::spawn(move || {
            for (number, client) in listener.incoming().flatten().enumerate() {
                if shared.state.lock().unwrap().closed {
                    break;
                }
                if shared.state.lock().unwrap().refusing {
                    continue;
                }
                // If the server is down, the client is dropped and sees a closed connection.
                let _ = connect(&shared, number, client, server_port);
            }
        });
        proxy
    }

    /// The next connection on which the server sends this text gets nothing more from there on.
    pub fn hold_at(&self, marker: &str) {
        assert!(marker.len() <= LONGEST_MARKER);
        self.shared.state.lock().unwrap().marker = Some(marker.to_owned());
    }

    #[track_caller]
    pub fn wait_until_held(&self, running: &Running) {
        running.wait_until("the server to send the marker", || self.shared.state.lock().unwrap().holding);
    }

    /// Lets nothing through in either direction, also on new connections, until a release or a cut.
    pub fn stall(&self) {
        let mut state = self.shared.state.lock().unwrap();
        (state.stalled, state.delayed) = (true, false);
    }

    pub fn has_delayed(&self) -> bool {
        self.shared.state.lock().unwrap().delayed
    }

    /// Also withdraws a marker that has not come, whose hold nothing would end.
    pub fn release(&self) {
        let mut state = self.shared.state.lock().unwrap();
        (state.marker, state.holding, state.stalled) = (None, false, false);
        self.shared.released.notify_all();
    }

    /// Breaks every open connection, and while `refusing` also each new one.
    pub fn refuse(&self, refusing: bool) {
        self.shared.state.lock().unwrap().refusing = refusing;
        if refusing {
            self.cut();
        }
    }

    /// Breaks every open connection, and loses what was held. New connections are still taken.
    pub fn cut(&self) {
        for socket in self.shared.state.lock().unwrap().connections.drain().flat_map(|(_, ends)| ends) {
            let _ = socket.shutdown(Shutdown::Both);
        }
        self.release();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state.lock().unwrap().closed = true;
        self.cut();
        // Wakes the listener, so that it sees it is closed.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

fn connect(shared: &Arc<Shared>, number: usize, client: TcpStream, server_port: u16) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port))?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    shared.state.lock().unwrap().connections.insert(number, [client.try_clone()?, server.try_clone()?]);
    let (requests, to_server) = (client.try_clone()?, server.try_clone()?);
    let for_requests = Arc::clone(shared);
    thread::spawn(move || {
        let _ = relay_requests(&for_requests, &requests, &to_server);
        let _ = to_server.shutdown(Shutdown::Write);
    });
    let shared = Arc::clone(shared);
    thread::spawn(move || {
        let _ = relay_answers(&shared, &server, &client);
        let _ = client.shutdown(Shutdown::Both);
        shared.state.lock().unwrap().connections.remove(&number);
    });
    Ok(())
}

impl Shared {
    /// Reads, and then waits for any stall to end. The end of a connection is kept back too.
    fn read(&self, mut from: &TcpStream, buffer: &mut [u8]) -> io::Result<usize> {
        let read = from.read(buffer);
        let mut state = self.state.lock().unwrap();
        state.delayed |= state.stalled;
        drop(self.released.wait_while(state, |state| state.stalled).unwrap());
        read
    }
}

fn relay_requests(shared: &Shared, client: &TcpStream, mut server: &TcpStream) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        match shared.read(client, &mut buffer)? {
            0 => return Ok(()),
            length => server.write_all(&buffer[..length])?,
        }
    }
}

fn relay_answers(shared: &Shared, server: &TcpStream, mut client: &TcpStream) -> io::Result<()> {
    let (mut buffer, mut window) = (vec![0; 1 << 16], Vec::new());
    loop {
        let length = shared.read(server, &mut buffer)?;
        if length == 0 {
            return Ok(());
        }
        window.drain(..window.len().saturating_sub(LONGEST_MARKER));
        let already_sent = window.len();
        window.extend_from_slice(&buffer[..length]);

        let marker = shared.state.lock().unwrap().marker.clone();
        let is_new = |marker: &str, at: usize| at + marker.len() > already_sent;
        let find = |marker: String| memmem::find_iter(&window, &marker).find(|&at| is_new(&marker, at));
        let Some(found) = marker.and_then(find) else {
            client.write_all(&buffer[..length])?;
            continue;
        };
        let (passed, held) = buffer[..length].split_at(found.saturating_sub(already_sent));
        client.write_all(passed)?;
        let mut state = shared.state.lock().unwrap();
        (state.marker, state.holding) = (None, true);
        drop(shared.released.wait_while(state, |state| state.holding).unwrap());
        client.write_all(held)?;
    }
}
