//! Preflight for a copy, and what each sink is to get of each table.

use std::collections::HashSet;
use std::sync::Arc;

use super::CopyOptions;
use super::bookmark::Reached;
use super::increments;
use crate::config::{CopyMode, SinkKind, SinkSettings};
use crate::diagnostic::{Code, Diagnostic, Result, Severity};
use crate::event::{Table, TableName};
use crate::mask::{Keyring, Library, Masker};
use crate::pipeline::copy::parents_first;
use crate::pipeline::inspect::forget_oids;
use crate::pipeline::{Source, mappings};
use crate::policy::{History, Standing};
use crate::preflight::{self, Inputs, Review, standing_problems};
use crate::sink::postgres::Replica;
use crate::sink::{self, Holdings, Ledger, Role, Treatment};
use crate::source::Survey;
use crate::source::increment::Increment;
use crate::state::{CopyHistory, StateDir};

pub struct Plan {
    pub survey: Survey,
    /// Its problems are all that were found. The rest holds only if none is an error.
    pub review: Review,
    pub origin: String,
    pub is_first: bool,
    /// Those that others refer to come first.
    pub tables: Vec<PlannedTable>,
    /// For each sink, as is the next.
    pub ledgers: Vec<Ledger>,
    pub replicas: Vec<Option<Replica>>,
}

pub struct PlannedTable {
    pub table: Table,
    pub masker: Arc<Masker>,
    /// That of someone else's publication.
    pub row_filter: Option<String>,
    pub increment: Option<Increment>,
    /// For each sink. `None` for one that an earlier attempt has finished.
    pub needs: Vec<Option<Need>>,
}

pub struct Need {
    pub treatment: Treatment,
    /// Where it continues from.
    pub reached: Option<Reached>,
}

impl Source<'_> {
    /// The review's problems are all that a copy would find before its snapshot.
    pub async fn inspect_for_copy(&self, library: &Library, accept_change: bool) -> Result<(Survey, Review)> {
        let options = CopyOptions { role: Role::Alone, accept_change, full: false, patience: <_>::default() };
        self.plan_copy(library, options, None).await.map(|plan| (plan.survey, plan.review))
    }

    /// What `run` has accepted, or where it has not run, what `copy` has.
    pub async fn latest_history(&self) -> Result<Option<History>> {
        let state = StateDir::new(&self.config.state_dir);
        match state.load_pipeline()?.1 {
            None if state.load::<CopyHistory>()?.is_some() => {
                accepted_history(&state, &self.identify_database().await?)
            }
            of_run => Ok(of_run),
        }
    }

    /// `epoch` is that of the job which asks.
    pub(super) async fn plan_copy(
        &self,
        library: &Library,
        options: CopyOptions,
        epoch: Option<&str>,
    ) -> Result<Plan> {
        let (config, origin) = (self.config, self.identify_database().await?);
        let accepted = accepted_history(&StateDir::new(&config.state_dir), &origin)?;
        let history = accepted.as_ref().cloned().unwrap_or_default();
        let survey = Survey::take(&self.sql, &self.server, &config.source, &history).await?.for_copy();
        let inputs = Inputs {
            accept_change: options.accept_change,
            starting: true,
            is_copy: true,
            ..self.inputs(library, &survey, accepted.as_ref())
        };
        let mut review = preflight::review(inputs);
        let mut problems = std::mem::take(&mut review.problems);
        let held_up = review.history.tables.iter().filter(|it| it.is_held_up()).flat_map(standing_problems);
        problems.extend(held_up.map(|problem| problem.with_severity(Severity::Error)));
        let replicas = match options.role {
            Role::Shard(_) => config.sinks.iter().map(|_| None).collect(),
            _ => self.inspect_sinks(inputs, &review, &mut problems).await.replicas,
        };

        let mut tables = planned_tables(&survey, &review);
        problems.extend(increments::assign(config, &survey, &mut tables));
        let names: Vec<_> = tables.iter().map(|planned| planned.table.name.clone()).collect();
        let mut ledgers = Vec::new();
        for settings in &config.sinks {
            let holdings = sink::holdings(settings, self.feed(), &names).await.unwrap_or_else(|problem| {
                // Inspecting the sink has most likely said so already.
                problems.extend((!problems.iter().any(|it| it.code == problem.code)).then_some(problem));
                Holdings { ledger: Ledger::default(), filled: <_>::default() }
            });
            let chooser = Chooser { sink: settings, holdings, mode: config.copy.mode, full: options.full };
            for planned in &mut tables {
                let is_done = epoch == Some(&chooser.holdings.ledger.epoch);
                let need = (!is_done).then(|| chooser.choose(planned, &library.keyring, &mut problems));
                planned.needs.push(need);
            }
            ledgers.push(chooser.holdings.ledger);
        }
        problems = settle_changed_rules(problems, &tables);
        if config.rulebook.rules.need_mappings() {
            problems.extend(mappings::check(library).await.err());
            problems.extend(lost_mappings(&StateDir::new(&config.state_dir), &tables));
        }
        let mut seen = HashSet::new();
        review.problems = problems.into_iter().filter(|problem| seen.insert(problem.clone())).collect();
        Ok(Plan { is_first: accepted.is_none(), survey, review, origin, tables, ledgers, replicas })
    }

    /// Equal for two looks at a database only if its OIDs still mean the same.
    async fn identify_database(&self) -> Result<String> {
        let doing = "identify the database";
        let system =
            self.sql.query_one(doing, "select system_identifier::text from pg_control_system()", &[]);
        let system: String = match system.await {
            Err(problem) if problem.code == Code::MissingPrivilege => String::new(),
            row => row?.get(0),
        };
        let database = "select oid::text from pg_database where datname = current_database()";
        Ok(format!("{system}/{}", self.sql.query_one(doing, database, &[]).await?.get::<_, &str>(0)))
    }
}

/// Until a copy has its own, what `run` accepted holds for it too.
fn accepted_history(state: &StateDir, origin: &str) -> Result<Option<History>> {
    let (is_same, history) = match (state.load::<CopyHistory>()?, state.load_pipeline()?) {
        (Some(own), _) => (own.origin == origin, Some(own.history)),
        (None, (anchor, history)) => {
            (anchor.is_some_and(|it| origin.starts_with(&format!("{}/", it.system_id))), history)
        }
    };
    let Some(mut history) = history else { return Ok(None) };
    for record in history.tables.iter_mut().filter(|record| record.is_admitted()) {
        record.standing = Standing::Active;
    }
    if !is_same {
        forget_oids(&mut history);
    }
    Ok(Some(history))
}

fn planned_tables(survey: &Survey, review: &Review) -> Vec<PlannedTable> {
    let active = review.tables.iter().filter(|reviewed| reviewed.standing == Standing::Active);
    let tables = active.filter_map(|reviewed| {
        let member =
            survey.publication.as_ref().and_then(|publication| publication.members.get(&reviewed.oid));
        Some(PlannedTable {
            table: survey.table(reviewed.oid)?.clone(),
            masker: reviewed.masker.clone()?,
            row_filter: member.and_then(|member| member.row_filter.clone()),
            increment: None,
            needs: Vec::new(),
        })
    });
    parents_first(tables.collect(), |planned| &planned.table)
}

impl PlannedTable {
    fn adds_to_rows(&self) -> bool {
        self.needs.iter().flatten().any(|need| need.treatment.adds())
    }
}

/// Changed rules matter only where their rows would stand beside those of the old ones.
fn settle_changed_rules(problems: Vec<Diagnostic>, tables: &[PlannedTable]) -> Vec<Diagnostic> {
    let settled = problems.into_iter().filter_map(|problem| {
        if problem.code != Code::RulesChanged {
            return Some(problem);
        }
        let is_about = |it: &&PlannedTable| problem.table.as_ref().is_none_or(|name| *name == it.table.name.to_string());
        let remedy = "copy afresh with mode = \"replace\" and --full, or leave old rows as they are with --accept-change";
        let is_mixed = tables.iter().filter(is_about).any(PlannedTable::adds_to_rows);
        is_mixed.then(|| problem.with_remedy(remedy))
    });
    settled.collect()
}

fn lost_mappings(state: &StateDir, tables: &[PlannedTable]) -> Option<Diagnostic> {
    let planned = tables.iter().find(|planned| planned.masker.has_guarantee() && planned.adds_to_rows())?;
    let message = format!(
        "a sink has rows of {}, but the state has no mapping store, so their results would change",
        planned.table.name
    );
    let remedy = "restore the state directory, or copy afresh with mode = \"replace\" and --full";
    (!state.has_mapping_store()).then(|| Diagnostic::error(Code::MappingsUnusable, message, remedy))
}

struct Chooser<'a> {
    sink: &'a SinkSettings,
    holdings: Holdings,
    mode: CopyMode,
    full: bool,
}

impl Chooser<'_> {
    fn choose(&self, planned: &PlannedTable, keyring: &Keyring, problems: &mut Vec<Diagnostic>) -> Need {
        let (name, fresh) = (&planned.table.name, |treatment| Need { treatment, reached: None });
        if !self.holdings.filled.contains(name) {
            return fresh(Treatment::Fill);
        }
        let bookmark = self.holdings.ledger.bookmarks.get(&name.to_string()).filter(|_| !self.full);
        if let Some((increment, bookmark)) = planned.increment.as_ref().zip(bookmark) {
            match Reached::open(bookmark, increment, keyring) {
                Ok(reached) => return Need { treatment: Treatment::Continue, reached: Some(reached) },
                Err(_) if self.mode == CopyMode::Replace => {}
                Err(why) => {
                    let message = format!("the high mark of {name} in sink {} {why}", self.sink.name);
                    let remedy = "undo that change, empty the sink, or copy afresh with mode = \"replace\"";
                    problems.push(Diagnostic::error(Code::IncrementalUnfit, message, remedy).in_table(name));
                    return fresh(Treatment::Fill);
                }
            }
        }
        match self.mode {
            _ if matches!(self.sink.kind, SinkKind::StandardOutput(_)) => fresh(Treatment::Fill),
            CopyMode::Append => fresh(Treatment::Append),
            CopyMode::Replace => {
                problems.extend(self.sink.kafka().map(|_| self.cannot_replace()));
                fresh(Treatment::Replace)
            }
            CopyMode::Fail => {
                problems.push(self.not_empty(name));
                fresh(Treatment::Fill)
            }
        }
    }

    fn not_empty(&self, table: &TableName) -> Diagnostic {
        let message = format!("sink {} already has rows of {table}", self.sink.name);
        let remedy = "set mode = \"replace\" or \"append\" under [copy], or give it an empty place";
        Diagnostic::error(Code::TargetNotEmpty, message, remedy).in_table(table)
    }

    fn cannot_replace(&self) -> Diagnostic {
        let message =
            format!("sink {} cannot take messages back, so a row that was deleted stays", self.sink.name);
        Diagnostic::warning(
            Code::TargetNotEmpty,
            message,
            "have consumers act on truncate events, or use new topics",
        )
    }
}
