use std::path::Path;

use walmask_core::diagnostic::{Code, Diagnostic, Failure};
use walmask_engine::audience::Masking;
use walmask_engine::config::{Config, Needs};
use walmask_engine::preflight::{self, RunRequest};
use walmask_engine::source::Source;
use walmask_engine::state::Printed;
use walmask_mask::Access;
use walmask_sink::settings::SinkSettings;

use super::output::{Exit, print};

pub const EXAMPLES: &str = "\
Examples:
  walmask schemas > schemas.jsonl";

pub async fn main(config: &Path) -> Result<(), Exit> {
    let config = Config::load(config, Needs::ALL)?;
    if !config.sinks.iter().any(SinkSettings::uses_registry) {
        let remedy = "give a Kafka sink format = \"avro\", \"protobuf\" or \"json-schema\"";
        return Err(Diagnostic::error(Code::Usage, "no sink uses a schema registry", remedy).into());
    }
    let audiences = Masking::load_all(&config, Access::Rehearse)?;
    let source = Source::connect(&config).await?;
    let plan = preflight::for_run(&source, &audiences, RunRequest::dry_run(true, Printed::Errors)).await?;
    // Schemas are wanted before the brokers work, so only what is wrong with a table counts.
    Failure::check(plan.problems.into_iter().filter(|problem| problem.table.is_some()).collect())?;

    for (audience, review) in audiences.iter().zip(&plan.reviews) {
        let relations = review.outputs();
        for sink in &audience.config.sinks {
            for line in sink.subjects(&source.server.database, &relations).await? {
                print(format_args!("{line}\n"))?;
            }
        }
    }
    Ok(())
}
