//! Which version of the plugin interface a component was built for, and what it asks of its host.

use wasmtime::component::Component;

use super::wasi;

/// The version in `wit/plugin.wit`.
const MAJOR: u64 = 1;
const MINOR: u64 = 1;
const PACKAGE: &str = "walmask:plugin/";
const EXPORT: &str = "walmask:plugin/masks@";

#[derive(Clone)]
pub struct Interface {
    /// Unknown if the component exports no masks.
    pub version: Option<String>,
    pub imports: Vec<String>,
    pub imports_randomness: bool,
}

impl Interface {
    pub fn of(component: &Component) -> Self {
        let (engine, shape) = (component.engine(), component.component_type());
        Self {
            version: shape.exports(engine).find_map(|(name, _)| Some(name.strip_prefix(EXPORT)?.to_owned())),
            imports: shape.imports(engine).map(|(name, _)| name.to_owned()).collect(),
            imports_randomness: shape.imports(engine).any(|(name, _)| name.starts_with("wasi:random/")),
        }
    }

    /// Why the component could not be linked, and the remedy.
    pub fn explain(&self, error: &wasmtime::Error) -> (String, &'static str) {
        let rebuild = "build it with `walmask plugin build`, on the SDK that `walmask plugin new` gives";
        if let Some(version) = &self.version {
            let mut numbers = version.split('.').map(|number| number.parse::<u64>().unwrap_or_default());
            let built_for = (numbers.next().unwrap_or_default(), numbers.next().unwrap_or_default());
            if !((MAJOR, 0)..=(MAJOR, MINOR)).contains(&built_for) {
                let why = format!(
                    "targets walmask:plugin@{version}, and this walmask has {MAJOR}.0 to {MAJOR}.{MINOR}"
                );
                let is_newer = built_for > (MAJOR, MINOR);
                return (
                    why,
                    if is_newer { "upgrade walmask, or build the plugin with this one" } else { rebuild },
                );
            }
        }
        let is_foreign = |name: &&String| !name.starts_with(PACKAGE) && wasi::answered(name).is_none();
        if let Some(foreign) = self.imports.iter().find(is_foreign) {
            let remedy = "build it to import only walmask:plugin and WASI 0.2; pass it data as options";
            return (format!("imports `{foreign}`, which the sandbox does not give"), remedy);
        }
        match self.version {
            Some(_) => (format!("does not fit walmask:plugin@{MAJOR}: {error}"), rebuild),
            None => (format!("exports no masks of walmask:plugin@{MAJOR}"), rebuild),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_that_of_the_wit() {
        assert!(walmask_sdk::sources::WIT.contains(&format!("package walmask:plugin@{MAJOR}.{MINOR}.0;")));
    }

    /// A minor version may only add.
    #[test]
    fn every_declaration_of_the_first_version_is_unchanged() {
        let declarations = |wit: &'static str| {
            wit.lines().map(str::trim).filter(|line| !line.starts_with("//") && !line.starts_with("package"))
        };
        let mut current = declarations(walmask_sdk::sources::WIT);
        for line in declarations(include_str!("../../../../tests/fixtures/plugin-1.0.0/plugin.wit")) {
            assert!(current.any(|it| it == line), "{line}");
        }
    }
}
