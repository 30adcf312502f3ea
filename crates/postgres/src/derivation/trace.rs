//! Follows a view's column back to the columns that its values are made of. `pg_depend` has them only for a whole view.
//!
//! What only filters, joins or sorts rows is no part of a value. A construct that is not known here counts with all
//! that it mentions.

use std::collections::{BTreeSet, HashMap, HashSet};

use walmask_core::event::{ColumnNumber, Oid};

use super::node_tree::Tree;

/// In place of a column's number.
pub const WHOLE_ROW: ColumnNumber = 0;
const DEEPEST: usize = 1000;

#[derive(Default)]
pub struct Trace {
    /// Each with whether its values come through unchanged.
    pub columns: BTreeSet<(Oid, ColumnNumber, bool)>,
    pub functions: BTreeSet<Oid>,
    /// Whether a part could not be followed.
    pub is_partial: bool,
}

/// The query of each view and materialized view, or `None` if it cannot be parsed.
pub type Queries<'a> = HashMap<Oid, Option<Tree<'a>>>;

pub fn trace(queries: &Queries<'_>, view: Oid, column: ColumnNumber) -> Trace {
    let mut tracer = Tracer { queries, trace: Trace::default(), seen: HashSet::new(), depth: 0 };
    tracer.view(view, column, true);
    tracer.trace
}

struct Tracer<'a> {
    queries: &'a Queries<'a>,
    trace: Trace,
    /// A recursive query refers to itself.
    seen: HashSet<(*const Tree<'a>, ColumnNumber, bool)>,
    depth: usize,
}

/// The queries around an expression, the outermost first.
type Scopes<'s, 'a> = &'s [&'a Tree<'a>];

impl<'a> Tracer<'a> {
    fn view(&mut self, view: Oid, column: ColumnNumber, is_direct: bool) {
        match self.queries.get(&view) {
            Some(Some(rule)) => {
                rule.children().into_iter().for_each(|it| self.output(&[], it, column, is_direct))
            }
            Some(None) => self.trace.is_partial = true,
            None => {}
        }
    }

    fn output(&mut self, outer: Scopes<'_, 'a>, query: &'a Tree<'a>, column: ColumnNumber, is_direct: bool) {
        if !self.seen.insert((query, column, is_direct)) {
            return;
        }
        let scopes = &[outer, &[query]].concat();
        if query.field("setOperations").is_some() {
            let branches = query.list("rtable").iter().filter_map(|entry| entry.field("subquery"));
            return branches.for_each(|branch| self.output(scopes, branch, column, is_direct));
        }
        let targets = query.list("targetList").iter().filter(|it| it.word("resjunk") != Some("true"));
        match targets.clone().find(|it| it.number("resno") == Some(column)) {
            Some(target) => self.expression(scopes, target, is_direct),
            // The whole row, or a column that `SEARCH` or `CYCLE` adds.
            None => targets.for_each(|target| self.expression(scopes, target, false)),
        }
    }

    fn expression(&mut self, scopes: Scopes<'_, 'a>, tree: &'a Tree<'a>, is_direct: bool) {
        self.depth += 1;
        match tree.kind() {
            _ if self.depth > DEEPEST => self.trace.is_partial = true,
            "VAR" => self.trace.is_partial |= self.variable(scopes, tree, is_direct).is_none(),
            "QUERY" => self.output(scopes, tree, WHOLE_ROW, false),
            kind => {
                self.trace.functions.extend(
                    ["funcid", "opfuncid", "aggfnoid", "winfnoid"]
                        .iter()
                        .filter_map(|it| tree.number::<Oid>(it)),
                );
                let is_direct = is_direct && matches!(kind, "TARGETENTRY" | "RELABELTYPE" | "COLLATEEXPR");
                tree.children().into_iter().for_each(|child| self.expression(scopes, child, is_direct));
            }
        }
        self.depth -= 1;
    }

    fn variable(&mut self, scopes: Scopes<'_, 'a>, variable: &Tree<'_>, is_direct: bool) -> Option<()> {
        let scopes = enclosing(scopes, variable.number("varlevelsup")?)?;
        let entry = scopes.last()?.list("rtable").get(variable.number::<usize>("varno")?.checked_sub(1)?)?;
        let column: ColumnNumber = variable.number("varattno")?;
        let is_direct = is_direct && column != WHOLE_ROW;
        if let Some(query) = entry.field("subquery") {
            self.output(scopes, query, column, is_direct);
        } else if let Some(relation) = entry.number("relid") {
            self.trace.columns.insert((relation, column, is_direct));
            self.view(relation, column, is_direct);
        } else if let Some(name) = entry.word("ctename") {
            let scopes = enclosing(scopes, entry.number("ctelevelsup")?)?;
            let named = scopes.last()?.list("cteList").iter().find(|it| it.word("ctename") == Some(name))?;
            self.output(scopes, named.field("ctequery")?, column, is_direct);
        } else {
            // A join, or since Postgres 18 a grouping, has an expression for each column.
            let mut listed = entry.list("joinaliasvars").iter().chain(entry.list("groupexprs"));
            match usize::try_from(column - 1).ok().and_then(|place| listed.nth(place)) {
                Some(expression) => self.expression(scopes, expression, is_direct),
                None => self.expression(scopes, entry, false),
            }
        }
        Some(())
    }
}

fn enclosing<'s, 'a>(scopes: Scopes<'s, 'a>, levels_up: usize) -> Option<Scopes<'s, 'a>> {
    scopes.get(..scopes.len().checked_sub(levels_up)?)
}
