//! HTML in which only the program's own literals are markup. Any other text is escaped on its way in.

use std::fmt::{self, Display};

use walmask_core::diagnostic::Printable;

#[derive(Default)]
pub struct Html(String);

pub trait Content {
    fn to_html(&self) -> Html;
}

/// Like `format!`, with each argument as [`Content`]. Names in the literal would not be escaped, so `concat!` rules them out.
macro_rules! html {
    ($markup:literal $(, $content:expr)* $(,)?) => {
        $crate::audit::page::html::Html::trusted(
            format!(concat!($markup) $(, $crate::audit::page::html::Content::to_html(&$content))*)
        )
    };
}
pub(super) use html;

impl Html {
    pub fn trusted(markup: String) -> Self {
        Self(markup)
    }

    pub fn joined(items: impl IntoIterator<Item = Self>, separator: &'static str) -> Self {
        Self(items.into_iter().map(|item| item.0).collect::<Vec<_>>().join(separator))
    }
}

impl FromIterator<Self> for Html {
    fn from_iter<I: IntoIterator<Item = Self>>(items: I) -> Self {
        Self::joined(items, "")
    }
}

impl Display for Html {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Content for Html {
    fn to_html(&self) -> Html {
        Self(self.0.clone())
    }
}

impl Content for str {
    fn to_html(&self) -> Html {
        Html(html_escape::encode_quoted_attribute(&Printable(self).to_string()).into_owned())
    }
}

impl Content for String {
    fn to_html(&self) -> Html {
        self.as_str().to_html()
    }
}

impl Content for usize {
    fn to_html(&self) -> Html {
        Html(self.to_string())
    }
}

impl<T: Content + ?Sized> Content for &T {
    fn to_html(&self) -> Html {
        T::to_html(self)
    }
}

impl<T: Content> Content for Option<T> {
    fn to_html(&self) -> Html {
        self.as_ref().map(T::to_html).unwrap_or_default()
    }
}

pub fn code(text: &str) -> Html {
    html!("<code>{}</code>", text)
}

pub fn codes<'a>(texts: impl IntoIterator<Item = &'a String>) -> Html {
    Html::joined(texts.into_iter().map(|text| code(text)), ", ")
}

/// `tone` is a class of the style sheet.
pub fn tag(tone: &'static str, text: &str) -> Html {
    html!("<span class=\"tag {}\">{}</span>", tone, text)
}

/// `class` selects the widths of its columns.
pub fn table<const N: usize>(
    class: &'static str,
    headings: [&'static str; N],
    rows: impl IntoIterator<Item = [Html; N]>,
) -> Html {
    let headings: Html = headings.iter().map(|heading| html!("<th scope=\"col\">{}</th>", heading)).collect();
    let row = |cells: [Html; N]| {
        html!("<tr>{}</tr>\n", cells.iter().map(|it| html!("<td>{}</td>", it)).collect::<Html>())
    };
    let rows: Html = rows.into_iter().map(row).collect();
    html!(
        "<table class=\"{}\">\n<thead><tr>{}</tr></thead>\n<tbody>\n{}</tbody></table>\n",
        class,
        headings,
        rows
    )
}

pub fn facts(facts: impl IntoIterator<Item = (&'static str, Html)>) -> Html {
    let facts = facts.into_iter().map(|(name, value)| html!("<dt>{}</dt><dd>{}</dd>\n", name, value));
    html!("<dl>\n{}</dl>\n", facts.collect::<Html>())
}

/// From RFC 3339.
pub fn time(at: &str) -> Html {
    html!("<time datetime=\"{}\">{}</time>", at, at.replace('T', " ").trim_end_matches('Z'))
}

/// Enough of it to tell it from another.
pub fn short_digest(digest: &str) -> Html {
    html!("<code title=\"{}\">{}</code>", digest, digest.get(..12).unwrap_or(digest))
}
