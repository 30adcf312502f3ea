//! What `plugin test` says of the calls that the sandbox denied, or gave a fixed answer to.

use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_mask::{Asked, WasiCall};

const MOST_CALLS: usize = 50;

/// The different calls of one test.
#[derive(Default)]
pub struct Calls(Vec<Sighting>);

struct Sighting {
    call: WasiCall,
    when: String,
    /// Whether the mask gave a result all the same, which may not be the one that it gives outside the sandbox.
    swallowed: bool,
}

impl Calls {
    pub fn add(&mut self, calls: Vec<WasiCall>, when: &str, succeeded: bool) {
        for call in calls {
            let when = if call.while_masking { when } else { "while it was set up" }.to_owned();
            let alike = self.0.iter().filter(|it| it.call.asked == call.asked && it.swallowed == succeeded);
            let has_room = alike.count() < MOST_CALLS;
            match self.0.iter_mut().find(|it| it.call == call) {
                Some(known) if succeeded && !known.swallowed => {
                    *known = Sighting { call, when, swallowed: true }
                }
                None if has_room => self.0.push(Sighting { call, when, swallowed: succeeded }),
                _ => {}
            }
        }
    }

    /// A line for each.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|Sighting { call, when, .. }| {
            let verdict = if is_denial(call) { "denied" } else { "fixed answer" };
            format!("{verdict}: {}, first {when}", title(call))
        })
    }

    /// One for each kind of call that may have changed a result, or made the mask fail.
    pub fn problems(&self, mask: &str, may_be_denied: bool) -> Vec<Diagnostic> {
        let problem = |&(asked, what, remedy): &(Asked, &str, &str)| {
            let telling = self.0.iter().filter(|it| it.call.asked == asked);
            let telling = telling.filter(|it| is_denial(&it.call) || it.call.while_masking);
            let Sighting { call, when, swallowed } = telling.min_by_key(|it| !it.swallowed)?;
            let message = format!("`{mask}` {what} {when}: {}", title(call));
            if !(is_denial(call) && *swallowed) {
                return Some(Diagnostic::warning(Code::PluginTest, message, remedy));
            }
            let message = format!("{message}; it went on, so its result may be wrong");
            let remedy = format!("{remedy}; if the result is right without it, say may_be_denied = true");
            (!may_be_denied).then(|| Diagnostic::error(Code::PluginTest, message, remedy))
        };
        CONCERNS.iter().filter_map(problem).collect()
    }
}

const CONCERNS: [(Asked, &str, &str); 3] = [
    (
        Asked::File,
        "was denied a file",
        "read files and import modules at the top of the plugin, which runs when it is built, or pass the data as an option",
    ),
    (Asked::Network, "was denied the network", "pass the data as an option"),
    (
        Asked::Date,
        "read the clock, which is always at 2000-01-01 00:00 UTC,",
        "if a result depends on today's date, pass the date as an option",
    ),
];

fn is_denial(call: &WasiCall) -> bool {
    match call.asked {
        Asked::File | Asked::Network => true,
        Asked::Randomness => call.while_masking && !call.function.ends_with("insecure-seed"),
        Asked::Date | Asked::Timer | Asked::Environment => false,
    }
}

fn title(call: &WasiCall) -> String {
    let subject = call.subject.as_ref().map(|subject| format!(" for {subject:?}")).unwrap_or_default();
    format!("{}{subject}", call.function)
}
