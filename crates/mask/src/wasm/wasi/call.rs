/// A call that the sandbox denied, or gave a fixed answer to.
#[derive(Clone, PartialEq, Eq)]
pub struct WasiCall {
    pub asked: Asked,
    /// Such as `wasi:clocks/wall-clock#now`.
    pub function: String,
    /// The path or host name that it was for. It may quote a value.
    pub subject: Option<String>,
    /// Otherwise the plugin was starting, or setting up a mask.
    pub while_masking: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Asked {
    File,
    Network,
    Date,
    /// The monotonic clock, or a wait.
    Timer,
    /// Variables, arguments, folders, standard input or a terminal.
    Environment,
    Randomness,
}
