//! The config as the sinks see it that get the same rows. Preflight, the masks and the accepted schema take only such a
//! config, since the whole one has every sink's rules.

use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic, Result, suggest};
use walmask_core::event::Audience;
use walmask_sink::settings::SinkSettings;

use super::{Config, MaskingKey, RuleConfig};
use crate::state::{History, StateDir};

/// Whom a config is for.
#[derive(Clone, Default)]
pub struct Recipients {
    pub audience: Audience,
    /// For each of its sinks, the place among all sinks.
    pub places: Vec<usize>,
    pub history: History,
}

impl Config {
    /// One config for each group of sinks that have the same rules and key, and have had them. There is always one.
    ///
    /// # Errors
    /// If the state cannot be read.
    pub fn audiences(&self) -> Result<Vec<Arc<Self>>> {
        let names: Vec<_> = self.sinks.iter().map(|sink| &*sink.name).collect();
        Ok(self.views(StateDir::new(&self.state_dir).assign_histories(&names, self.alike_sinks())?))
    }

    /// Like [`Self::audiences`], for a command that reads no state.
    pub fn audiences_afresh(&self) -> Vec<Arc<Self>> {
        self.views(self.alike_sinks().into_iter().map(|places| (places, History::default())).collect())
    }

    /// The one of [`Self::audiences`] that has this sink.
    pub fn audience_of(&self, sink: &str) -> Result<Arc<Self>> {
        let audience = self.audiences()?.into_iter().find(|it| it.has_sink(sink));
        audience.ok_or_else(|| self.unknown_sink(sink))
    }

    /// What would become of an audience under the rules of another whole config, which may part its sinks.
    pub fn under_rules(&self, rule_config: &RuleConfig) -> Vec<Arc<Self>> {
        let edited = Self { rule_config: rule_config.clone(), ..self.clone() };
        let history = &self.recipients.history;
        edited.views(edited.alike_sinks().into_iter().map(|places| (places, history.clone())).collect())
    }

    /// The rules of a whole config that hold for this audience.
    pub fn own_rules(&self, whole: &RuleConfig) -> RuleConfig {
        whole.for_sink(self.sinks.first())
    }

    pub fn sink_names(&self) -> Vec<String> {
        self.sinks.iter().map(|sink| sink.name.clone()).collect()
    }

    pub fn has_sink(&self, name: &str) -> bool {
        self.sinks.iter().any(|sink| sink.name == name)
    }

    pub fn state(&self) -> StateDir {
        StateDir::new(&self.state_dir).with_history(self.recipients.history.clone())
    }

    /// Whether the sink at this place has a key in place of `[masking] key`.
    pub fn has_own_key(&self, sink: usize) -> bool {
        self.sink_keys.get(sink).is_some_and(Option::is_some)
    }

    pub(super) fn key_of(&self, sink: usize) -> &MaskingKey {
        self.sink_keys.get(sink).and_then(Option::as_ref).unwrap_or(&self.masking_key)
    }

    /// Those that rows are masked under.
    pub(super) fn keys_in_use(&self) -> impl Iterator<Item = &MaskingKey> {
        (0..self.sinks.len().max(1)).map(|sink| self.key_of(sink))
    }

    fn alike_sinks(&self) -> Vec<Vec<usize>> {
        let rules = &self.rule_config.rules.rules;
        let are_alike = |one: usize, other: usize| {
            let holds = |sink: usize| rules.iter().map(move |rule| rule.holds_for(&self.sinks[sink].name));
            // What a subset has delivered is remembered in step with one sink's commits.
            let cascades = rules.iter().zip(holds(one)).any(|(rule, holds)| holds && rule.cascades());
            !cascades && holds(one).eq(holds(other)) && self.key_of(one).is_same_as(self.key_of(other))
        };
        let mut groups: Vec<Vec<usize>> = Vec::new();
        for sink in 0..self.sinks.len() {
            match groups.iter_mut().find(|group| are_alike(group[0], sink)) {
                Some(group) => group.push(sink),
                None => groups.push(vec![sink]),
            }
        }
        if groups.is_empty() { vec![Vec::new()] } else { groups }
    }

    fn views(&self, groups: Vec<(Vec<usize>, History)>) -> Vec<Arc<Self>> {
        let are_several = groups.len() > 1 || !self.recipients.audience.is_everyone();
        let view = |(places, history): (Vec<usize>, History)| {
            let sinks: Vec<_> = places.iter().map(|&place| self.sinks[place].clone()).collect();
            let audience = Audience::of(sinks.iter().filter(|_| are_several).map(|sink| sink.name.clone()));
            Arc::new(Self {
                masking_key: self.key_of(places.first().copied().unwrap_or(0)).clone(),
                sink_keys: Vec::new(),
                rule_config: self.rule_config.for_sink(sinks.first()),
                sinks,
                recipients: Recipients {
                    audience,
                    places: places.iter().map(|&place| self.recipients.places[place]).collect(),
                    history,
                },
                ..self.clone()
            })
        };
        groups.into_iter().map(view).collect()
    }

    /// Rules that name a sink which does not exist, and sinks that such rules leave with none.
    pub fn sink_name_problems(&self, rule_config: &RuleConfig) -> Vec<Diagnostic> {
        let rules = &rule_config.rules.rules;
        let is_known = |name: &str| self.sinks.iter().any(|sink| sink.name.eq_ignore_ascii_case(name));
        let unknown = rules.iter().flat_map(|rule| &rule.sinks).filter(|(name, _)| !is_known(name));
        let unknown: Vec<_> = unknown.map(|(name, place)| self.unknown_sink(name).at(place)).collect();
        let Some(first) = rules.first().filter(|_| unknown.is_empty()) else { return unknown };
        let uncovered = self.sinks.iter().filter(|sink| !rules.iter().any(|rule| rule.holds_for(&sink.name)));
        let problems = uncovered.map(|sink| {
            let remedy =
                format!("add \"{}\" to the `sinks` of a rule, or write a rule without `sinks`", sink.name);
            Diagnostic::error(Code::UnknownSink, format!("no rule holds for sink {}", sink.name), remedy)
        });
        problems.map(|problem| problem.at(&first.place)).collect()
    }

    fn unknown_sink(&self, name: &str) -> Diagnostic {
        let names = self.sinks.iter().map(|sink| &*sink.name);
        let remedy = suggest(name, names, "give the `name` of one of the [[sinks]]");
        Diagnostic::error(Code::UnknownSink, format!("there is no sink `{name}`"), remedy)
    }
}

impl RuleConfig {
    /// A config without sinks has the rules that name none.
    fn for_sink(&self, sink: Option<&SinkSettings>) -> Self {
        Self { rules: self.rules.for_sink(sink.map_or("", |sink| &sink.name)), ..self.clone() }
    }
}
