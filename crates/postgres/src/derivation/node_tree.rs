//! Parses `pg_node_tree`, the form in which Postgres stores a view's query: `({QUERY :rtable (…) :hasAggs false})`.

/// Deeper trees are not parsed, so that neither this nor a walk over one can exhaust the stack.
const DEEPEST: usize = 500;

pub enum Tree<'a> {
    Node {
        kind: &'a str,
        fields: Vec<(&'a str, Tree<'a>)>,
    },
    List(Vec<Tree<'a>>),
    /// With its escapes.
    Word(&'a str),
}

impl<'a> Tree<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut tokens = Tokens(text);
        let first = tokens.next()?;
        tokens.tree(first, 0)
    }

    /// Empty unless it is a node.
    pub fn kind(&self) -> &'a str {
        if let Self::Node { kind, .. } = self { kind } else { "" }
    }

    /// Gives `None` for a null one too.
    pub fn field(&self, name: &str) -> Option<&Self> {
        let Self::Node { fields, .. } = self else { return None };
        let (_, value) = fields.iter().find(|(own, _)| *own == name)?;
        (!matches!(value, Self::Word("<>"))).then_some(value)
    }

    pub fn word(&self, name: &str) -> Option<&'a str> {
        if let Self::Word(word) = self.field(name)? { Some(word) } else { None }
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.word(name)?.parse().ok()
    }

    pub fn list(&self, name: &str) -> &[Self] {
        if let Some(Self::List(items)) = self.field(name) { items } else { &[] }
    }

    pub fn children(&self) -> Vec<&Self> {
        match self {
            Self::Node { fields, .. } => fields.iter().map(|(_, value)| value).collect(),
            Self::List(items) => items.iter().collect(),
            Self::Word(_) => Vec::new(),
        }
    }
}

struct Tokens<'a>(&'a str);

impl<'a> Tokens<'a> {
    /// A bracket, or a word that ends at one or at a space, unless a backslash precedes that.
    fn next(&mut self) -> Option<&'a str> {
        let (text, mut is_escaped) = (self.0.trim_start_matches([' ', '\n', '\t']), false);
        let end = text.bytes().position(|byte| {
            let ends = !is_escaped && b" \n\t(){}".contains(&byte);
            is_escaped = !is_escaped && byte == b'\\';
            ends
        });
        let token;
        (token, self.0) = text.split_at_checked(end.unwrap_or(text.len()).max(1))?;
        Some(token)
    }

    fn tree(&mut self, first: &'a str, depth: usize) -> Option<Tree<'a>> {
        match first {
            ")" | "}" => None,
            "(" | "{" if depth > DEEPEST => None,
            "(" => {
                let mut items = Vec::new();
                loop {
                    match self.next()? {
                        ")" => return Some(Tree::List(items)),
                        token => items.push(self.tree(token, depth + 1)?),
                    }
                }
            }
            "{" => {
                let (kind, mut fields) = (self.next()?, Vec::new());
                loop {
                    let token = self.next()?;
                    if token == "}" {
                        return Some(Tree::Node { kind, fields });
                    }
                    // A value may begin with a colon too, and a constant's is followed by its bytes.
                    let (name, value) = match token.strip_prefix(':') {
                        Some(name) => (name, self.next()?),
                        None => ("", token),
                    };
                    fields.push((name, self.tree(value, depth + 1)?));
                }
            }
            word => Some(Tree::Word(word)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_a_field_or_a_bracket() {
        let tree = Tree::parse(r"{ENTRY :name :number :other a\ \}\\ :value 4 [ 1 0 ] :none <> :number 7}");
        let tree = tree.unwrap();
        assert_eq!((tree.word("name"), tree.word("other")), (Some(":number"), Some(r"a\ \}\\")));
        assert_eq!((tree.number("number"), tree.word("none")), (Some(7), None));
    }

    #[test]
    fn a_tree_that_is_cut_off_or_too_deep_is_none() {
        let text = "({QUERY :rtable ({RTE :relid 1} é) :name \\é})";
        assert!(Tree::parse(text).is_some());
        assert!(text.char_indices().all(|(end, _)| Tree::parse(&text[..end]).is_none()));
        assert!(Tree::parse(&format!("{}{}", "(".repeat(100_000), ")".repeat(100_000))).is_none());
    }
}
