//! Reads the slot, and decides whether it is resumed, adopted or created.

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_core::event::{Lsn, quote_identifier};
use walmask_core::policy::AcceptedSchema;
use walmask_postgres::source::CatalogSnapshot;
use walmask_postgres::source::connection::{Connection, System};
use walmask_postgres::source::slot::{Slot, gap};
use walmask_sink::SinkCheckpoint;
use walmask_sink::settings::SinkSettings;

use super::continuity::{Continuity, SlotPlan};
use super::detect_restore::detect_restore;
use crate::preflight::review::inputs::Inputs;
use crate::source::Source;
use crate::state::{SlotCheckpoint, StateDir};

/// A pipeline takes tables out of its publication, and drops it in the end, which would leave another with a gap.
pub fn sharing_problem(source: &Source<'_>, catalog: &CatalogSnapshot, plan: SlotPlan) -> Option<Diagnostic> {
    let (name, slot) = (&source.config.source.publication, &source.config.source.slot);
    let owner = catalog.publication.as_ref()?.owner.as_ref().filter(|owner| owner.slot != *slot)?;
    let remedy = match plan {
        SlotPlan::Create => {
            format!(
                "give this pipeline one of its own, such as publication = \"{slot}_tables\" under [source]"
            )
        }
        // A slot that exists can read no newer publication.
        _ if owner.is_exclusive => format!(
            "have neither pipeline alter or drop it: COMMENT ON PUBLICATION {} IS NULL",
            quote_identifier(name)
        ),
        _ => return None,
    };
    let message = format!(
        "publication {name} belongs to the pipeline of slot {}, which may alter or drop it",
        owner.slot
    );
    Some(Diagnostic::error(Code::PublicationUnusable, message, remedy))
}

/// Also gives the slot checkpoint as it is now, which a running pipeline may have moved since `earlier` was read.
pub async fn read_slot(
    source: &Source<'_>,
    earlier: Option<&SlotCheckpoint>,
) -> Result<(Option<Slot>, Option<SlotCheckpoint>)> {
    let name = &source.config.source.slot;
    let slot = Slot::read(&source.sql, name).await?;
    slot.as_ref().map_or(Ok(()), |slot| slot.check_fits(name))?;
    let latest = StateDir::new(&source.config.state_dir).load::<SlotCheckpoint>()?;
    Ok((slot, earlier.map(|earlier| latest.unwrap_or_else(|| earlier.clone()))))
}

pub async fn plan_slot(
    source: &Source<'_>,
    inputs: Inputs<'_>,
    // For each sink.
    accepted: &[&AcceptedSchema],
    (slot, slot_checkpoint): (Option<Slot>, Option<SlotCheckpoint>),
    checkpoints: &[Option<SinkCheckpoint>],
    mut connection: Connection,
    may_read_slot: bool,
) -> Result<(Connection, System, SlotPlan)> {
    let (settings, slot_checkpoint, system) =
        (&source.config.source, slot_checkpoint.as_ref(), connection.identify().await?);
    let is_current =
        |checkpoint: &&SinkCheckpoint| slot_checkpoint.is_some_and(|it| it.epoch == checkpoint.epoch);
    let checkpoints: Vec<_> = (source.config.sinks.iter().zip(accepted).zip(checkpoints))
        .filter_map(|(sink, checkpoint)| Some((sink, checkpoint.as_ref().filter(is_current)?)))
        .collect();
    let continuity = Continuity {
        source: settings,
        server: &source.server,
        system: &system,
        server_start: source.sql.address.server_start(),
        slot: slot.as_ref(),
        publication: inputs.catalog.publication.as_ref(),
        delivered: checkpoints
            .iter()
            .map(|(_, checkpoint)| checkpoint.position.lsn)
            .max()
            .unwrap_or_default(),
    };
    let is_elsewhere = slot_checkpoint.is_some_and(|slot_checkpoint| slot_checkpoint.system_id != system.id);
    let starts_over = inputs.resyncs.iter().any(|resync| resync.tables.is_none() && resync.sink.is_none());
    let mut plan = continuity.plan(slot_checkpoint, &mut connection).await;
    if let (Ok(SlotPlan::Resume(_)), Some(slot_checkpoint), Some(slot), true) =
        (&plan, slot_checkpoint, &slot, may_read_slot)
    {
        let gap;
        (connection, gap) = detect_restore(source, inputs.catalog, connection, slot_checkpoint, slot).await?;
        plan = gap.map_or(plan, Err);
    }
    let plan = match plan {
        // On another server, a slot of this name is someone else's.
        Err(problem) if problem.code == Code::Gap && starts_over && is_elsewhere => {
            continuity.plan_first()?
        }
        Err(problem) if problem.code == Code::Gap && starts_over => SlotPlan::Create,
        plan => plan?,
    };
    match plan {
        SlotPlan::Create if slot.is_none() && source.server.free_slots <= 0 => {
            let remedy = "drop an unused slot, or raise max_replication_slots";
            return Err(Diagnostic::error(Code::NoFreeSlot, "all replication slots are taken", remedy));
        }
        SlotPlan::Resume(confirmed) => {
            checkpoints.iter().try_for_each(|((sink, accepted), checkpoint)| {
                check_current(checkpoint, sink, accepted, confirmed)
            })?;
        }
        _ => {}
    }
    Ok((connection, system, plan))
}

/// Refuses a sink that missed changes which the slot has since let go of.
pub fn check_current(
    checkpoint: &SinkCheckpoint,
    sink: &SinkSettings,
    accepted_schema: &AcceptedSchema,
    confirmed: Lsn,
) -> Result<()> {
    let name = &sink.name;
    let holds_any =
        || accepted_schema.tables.iter().any(|record| record.is_active() && checkpoint.holds(record, name));
    if checkpoint.position.lsn >= confirmed || !holds_any() {
        return Ok(());
    }
    let why = format!("sink {name} is at {}, but the slot has moved on to {confirmed}", checkpoint.position);
    Err(gap(&why).with_remedy(format!("run `walmask resync --all --sink {name}`")))
}
