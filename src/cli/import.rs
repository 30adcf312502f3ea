use std::path::PathBuf;

use super::{Exit, print};
use crate::import;
use crate::observe::log;

#[derive(clap::Subcommand)]
pub enum Tool {
    /// From a Postgres connector's JSON, as Kafka Connect's REST API takes or gives it
    Debezium {
        #[arg(value_name = "CONNECTOR.json")]
        file: PathBuf,
    },
}

pub fn main(Tool::Debezium { file }: Tool) -> Result<(), Exit> {
    let (config, warnings) = import::debezium(&file)?;
    warnings.iter().for_each(log::report);
    print(config)
}
