//! Where an edit goes in a TOML text. The caller checks what the result means.

use std::ops::Range;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use walmask_engine::config::statements::{Form, Statement, statements};

/// Keys ignore letter case, and a lone value is item 0 of a list, as in any config.
#[derive(Debug, Clone, Deserialize)]
#[serde(untagged)]
pub enum PathSegment {
    Item(usize),
    Key(String),
}

/// Values are TOML.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EditKind {
    Set(String),
    /// To the end of a list, which is made if need be.
    Add(String),
    Remove,
}

type Node<'a> = Spanned<DeValue<'a>>;

struct Document<'a> {
    text: &'a str,
    statements: Vec<Statement<'a>>,
}

pub fn apply(text: &str, path: &[PathSegment], action: &EditKind) -> Option<String> {
    let text = &if text.is_empty() || text.ends_with('\n') { text.to_owned() } else { format!("{text}\n") };
    let root = Spanned::new(0..0, DeValue::Table(DeTable::parse(text).ok()?.into_inner()));
    let document = Document { text, statements: statements(text) };
    let (last, parents) = path.split_last()?;
    let parent = parents.iter().try_fold(&root, |node, step| Some(child(node, step)?.1))?;
    let key = if let PathSegment::Key(key) = last { key } else { "" };
    Some(match (child(parent, last), action) {
        (Some((start, node)), EditKind::Remove) if document.is_inline(parent) => {
            document.remove_inline(start..node.span().end)
        }
        (Some((_, node)), EditKind::Remove) => document.remove_statements(node),
        (Some((_, node)), EditKind::Set(value)) if document.is_inline(node) => {
            document.with(node.span(), value)
        }
        (Some((_, node)), EditKind::Set(_)) if !document.is_inline(parent) => {
            apply(&document.remove_statements(node), path, action)?
        }
        (Some((_, node)), EditKind::Add(value)) => match (node.get_ref(), document.is_inline(node)) {
            (DeValue::Array(_), true) => document.append_inline(node, value),
            (DeValue::Array(_), false) => document.add_table(document.end_of(node), path, value)?,
            _ => document.with(node.span(), &format!("[{}, {value}]", &text[node.span()])),
        },
        (None, EditKind::Add(value)) if parents.is_empty() => document.add_table(text.len(), path, value)?,
        (None, EditKind::Add(value)) => document.add_pair(parent, &format!("{key} = [{value}]"))?,
        (None, EditKind::Set(value)) => document.add_pair(parent, &format!("{key} = {value}"))?,
        _ => return None,
    })
}

/// With the offset at which it, or its key, begins.
fn child<'n, 'a>(node: &'n Node<'a>, step: &PathSegment) -> Option<(usize, &'n Node<'a>)> {
    match (node.get_ref(), step) {
        (DeValue::Array(items), PathSegment::Item(index)) => {
            items.get(*index).map(|it| (it.span().start, it))
        }
        (DeValue::Table(table), PathSegment::Key(wanted)) => {
            table.iter().find(|(key, _)| key.get_ref() == wanted).map(|(key, it)| (key.span().start, it))
        }
        _ => None,
    }
}

/// The spans of all that is in a node, at any depth.
fn spans_within(node: &Node<'_>) -> Vec<Range<usize>> {
    let children: Vec<_> = match node.get_ref() {
        DeValue::Array(items) => items.iter().collect(),
        DeValue::Table(table) => table.values().collect(),
        _ => Vec::new(),
    };
    children.into_iter().flat_map(|child| [child.span()].into_iter().chain(spans_within(child))).collect()
}

impl Document<'_> {
    fn with(&self, range: Range<usize>, replacement: &str) -> String {
        [&self.text[..range.start], replacement, &self.text[range.end..]].concat()
    }

    fn statement_at(&self, offset: usize) -> usize {
        self.statements.partition_point(|it| it.bytes.end <= offset)
    }

    fn line_start(&self, offset: usize) -> usize {
        self.text[..offset].rfind('\n').map_or(0, |it| it + 1)
    }

    fn next_line(&self, offset: usize) -> usize {
        self.text[offset..].find('\n').map_or(self.text.len(), |it| offset + it + 1)
    }

    /// Whether its span is all of it, which is not so for what headers or dotted keys make.
    fn is_inline(&self, node: &Node<'_>) -> bool {
        match node.get_ref() {
            DeValue::Table(_) => self.text[node.span()].starts_with('{'),
            _ => self.statements[self.statement_at(node.span().start)].form == Form::Pair,
        }
    }

    /// The index after the last pair under the header at this index.
    fn end_of_table(&self, header: usize) -> usize {
        let body =
            (header + 1..self.statements.len()).take_while(|&it| self.statements[it].form != Form::Header);
        body.filter(|&it| self.statements[it].form == Form::Pair).last().unwrap_or(header) + 1
    }

    fn end_of(&self, node: &Node<'_>) -> usize {
        let last = spans_within(node).into_iter().map(|span| span.start).max().unwrap_or(node.span().start);
        self.statements[self.statement_at(last)].bytes.end
    }

    fn add_pair(&self, table: &Node<'_>, pair: &str) -> Option<String> {
        if self.is_inline(table) {
            return Some(self.append_inline(table, pair));
        }
        let end =
            self.statements.get(self.end_of_table(self.statement_at(table.span().start)) - 1)?.bytes.end;
        Some(self.with(end..end, &format!("{pair}\n")))
    }

    fn add_table(&self, offset: usize, path: &[PathSegment], inline: &str) -> Option<String> {
        let keys =
            path.iter().filter_map(|step| if let PathSegment::Key(key) = step { Some(&**key) } else { None });
        let gap = if offset == 0 { "" } else { "\n" };
        let mut table = format!("{gap}[[{}]]\n", keys.collect::<Vec<_>>().join("."));
        let parsed = DeValue::parse(inline).ok()?;
        let mut pairs: Vec<_> = parsed.get_ref().as_table()?.iter().collect();
        pairs.sort_by_key(|(key, _)| key.span().start);
        for (key, value) in pairs {
            table += &format!("{} = {}\n", &inline[key.span()], &inline[value.span()]);
        }
        Some(self.with(offset..offset, &table))
    }

    fn append_inline(&self, container: &Node<'_>, item: &str) -> String {
        let inside = container.span().start + 1..container.span().end - 1;
        let Some(last) = spans_within(container).into_iter().max_by_key(|span| span.end) else {
            let padding = if container.get_ref().is_table() { " " } else { "" };
            return self.with(inside.start..inside.start, &format!("{padding}{item}{padding}"));
        };
        let next_line = self.next_line(last.end);
        if next_line > inside.end {
            return self.with(last.end..last.end, &format!(", {item}"));
        }
        let line = &self.text[self.line_start(last.start)..];
        let indent = &line[..line.len() - line.trim_start().len()];
        let rest = &self.text[last.end..next_line];
        let comma = if rest.trim_start().starts_with(',') { "" } else { "," };
        self.with(last.end..next_line, &format!("{comma}{rest}{indent}{item},\n"))
    }

    /// An item that has its lines to itself takes them along, with the comment at their end.
    fn remove_inline(&self, item: Range<usize>) -> String {
        let (line_start, next_line) = (self.line_start(item.start), self.next_line(item.end));
        let before = self.text[line_start..item.start].trim_end();
        let after = self.text[item.end..next_line].trim_start_matches([' ', '\t']);
        let after_comma = after.strip_prefix(',').map(|rest| rest.trim_start_matches([' ', '\t']));
        let ends_line = after_comma.unwrap_or(after).starts_with(['\n', '#']);
        let range = match (after_comma, before.strip_suffix(',')) {
            _ if ends_line && before.is_empty() => line_start..next_line,
            (Some(rest), _) if !ends_line => item.start..next_line - rest.len(),
            (_, Some(kept)) => line_start + kept.len()..item.end,
            (Some(rest), None) => item.start..next_line - rest.len(),
            (None, None) => item,
        };
        self.with(range, "")
    }

    /// A table takes along the comments in it and right above it, and the blank line before those.
    fn remove_statements(&self, node: &Node<'_>) -> String {
        let mut kept = vec![true; self.statements.len()];
        for span in spans_within(node).into_iter().chain([node.span()]) {
            let index = self.statement_at(span.start);
            kept[index] = false;
            if self.statements[index].form == Form::Header {
                let above = &self.statements[..index];
                let comments = above.iter().rposition(|it| it.form != Form::Comment).map_or(0, |it| it + 1);
                let has_blank = above[..comments].last().is_some_and(|it| it.form == Form::Blank);
                kept[comments - usize::from(has_blank)..self.end_of_table(index)].fill(false);
            }
        }
        let kept = self.statements.iter().zip(kept).filter(|(_, kept)| *kept);
        kept.map(|(statement, _)| &self.text[statement.bytes.clone()]).collect()
    }
}
