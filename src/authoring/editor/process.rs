//! Runs a tool with limits on its time and output, and ends it together with its children.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

const MOST_OUTPUT: usize = 256 << 10;
const CUT: &[u8] = b"\n(the output is cut at 256 kB)\n";
const POLL: Duration = Duration::from_millis(10);
/// A daemon that the tool started, such as sccache, may hold the pipe open for good.
const LAST_WORDS: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Succeeded,
    Failed,
    Stopped,
    Overdue,
}

/// Runs tools one after another, and collects both of their streams.
#[derive(Default)]
pub struct Runner {
    output: Arc<Mutex<Vec<u8>>>,
    control: Mutex<Control>,
}

#[derive(Default)]
struct Control {
    is_stopped: bool,
    /// Only until it is reaped, since its id is then free for another process.
    child: Option<Child>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Control {
    fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            let _ = child.wait();
        }
    }
}

impl Runner {
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&lock(&self.output)).into_owned()
    }

    pub fn clear_output(&self) {
        lock(&self.output).clear();
    }

    /// Ends the tool that runs, and lets no other start.
    pub fn stop(&self) {
        let mut control = lock(&self.control);
        control.is_stopped = true;
        control.kill();
    }

    pub fn is_stopped(&self) -> bool {
        lock(&self.control).is_stopped
    }

    pub fn run(&self, mut command: Command, input: String, limit: Duration) -> io::Result<Ending> {
        let (reader, writer) = io::pipe()?;
        command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer).process_group(0);
        let mut control = lock(&self.control);
        if control.is_stopped {
            return Ok(Ending::Stopped);
        }
        let stdin = control.child.insert(command.spawn()?).stdin.take();
        // The command holds the pipe's writing end.
        drop((control, command));
        thread::spawn(move || stdin.map(|mut stdin| stdin.write_all(input.as_bytes())));
        let (output, (done, is_done)) = (self.output.clone(), mpsc::channel());
        thread::spawn(move || {
            collect(reader, &output);
            done.send(())
        });
        let ending = self.wait(Instant::now() + limit);
        let _ = is_done.recv_timeout(LAST_WORDS);
        ending
    }

    fn wait(&self, deadline: Instant) -> io::Result<Ending> {
        loop {
            thread::sleep(POLL);
            let mut control = lock(&self.control);
            let Some(child) = &mut control.child else { return Ok(Ending::Stopped) };
            if let Some(status) = child.try_wait()? {
                control.child = None;
                return Ok(if status.success() { Ending::Succeeded } else { Ending::Failed });
            }
            if Instant::now() > deadline {
                control.kill();
                return Ok(Ending::Overdue);
            }
        }
    }
}

/// Reads on past the limit, so that the tool never blocks.
fn collect(mut reader: impl Read, output: &Mutex<Vec<u8>>) {
    let mut buffer = [0; 8192];
    while let Ok(length @ 1..) = reader.read(&mut buffer) {
        let mut output = lock(output);
        if output.len() <= MOST_OUTPUT {
            output.extend(&buffer[..length]);
            if output.len() > MOST_OUTPUT {
                output.truncate(MOST_OUTPUT);
                output.extend(CUT);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Command {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", script]);
        shell
    }

    #[test]
    fn a_tool_that_never_ends_is_overdue() {
        let ending = Runner::default().run(shell("sleep 600"), String::new(), POLL).unwrap();
        assert!(ending == Ending::Overdue);
    }

    #[test]
    fn a_flood_of_output_is_cut_and_the_tool_still_ends() {
        let runner = Runner::default();
        let ending =
            runner.run(shell("cat >&2"), "x".repeat(4 * MOST_OUTPUT), Duration::from_secs(120)).unwrap();
        assert!(ending == Ending::Succeeded);
        assert_eq!(runner.output().trim_start_matches('x').as_bytes(), CUT);
        assert_eq!(runner.output().len(), MOST_OUTPUT + CUT.len());
    }
}
