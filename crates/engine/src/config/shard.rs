//! The config as one shard of `run` sees it.

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Shard, TableName};
use walmask_sink::settings::SinkKind;

use super::Config;
use super::source::LONGEST_IDENTIFIER;

impl Config {
    /// Gives the shard a slot, a publication, a state, manifests and a transactional id of its own.
    pub fn for_shard(mut self, shard: Option<Shard>) -> Result<Self> {
        let Some(shard) = shard else { return Ok(self) };
        self.refuse_guarantees_for_shards()?;
        if self.rule_config.rules.has_cascade() {
            let message =
                "a `cascade` needs the changes of all its tables in one stream, which shards split up";
            return Err(Diagnostic::error(Code::SubsetBroken, message, "run this config without --shard"));
        }
        for name in [&mut self.source.slot, &mut self.source.publication] {
            *name += &suffix(shard);
            if name.len() > LONGEST_IDENTIFIER {
                let message = format!("{name} is too long a name for a shard's slot or publication");
                return Err(Diagnostic::error(Code::BadValue, message, "shorten `slot` and `publication`"));
            }
        }
        let folder = format!("shard-{}-of-{}", shard.index, shard.count);
        self.state_dir.push(&folder);
        for sink in &mut self.sinks {
            match &mut sink.kind {
                SinkKind::File(file) => file.hidden_folder += &format!("/{folder}"),
                SinkKind::Kafka(kafka) => {
                    let given = kafka.exactly_once.iter_mut().flat_map(|it| &mut it.transactional_id);
                    given.for_each(|id| *id += &suffix(shard));
                }
                _ => {}
            }
        }
        self.shard = Some(shard);
        Ok(self)
    }

    /// Whether it is not another shard's.
    pub fn owns(&self, table: &TableName) -> bool {
        self.shard.is_none_or(|shard| shard.owns(table))
    }

    /// For a shard, the publication that the config names.
    pub fn unsharded_publication(&self) -> Option<&str> {
        self.source.publication.strip_suffix(&suffix(self.shard?))
    }

    pub fn refuse_guarantees_for_shards(&self) -> Result<()> {
        if !self.rule_config.rules.need_mappings() {
            return Ok(());
        }
        let message = "a `guarantee` keeps its results in one process's store, which shards cannot share";
        Err(Diagnostic::error(
            Code::GuaranteeUnfit,
            message,
            "use a mask that needs none, or go without shards",
        ))
    }
}

fn suffix(shard: Shard) -> String {
    format!("_{}_of_{}", shard.index, shard.count)
}
