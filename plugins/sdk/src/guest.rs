//! Serves a plugin's masks through the WIT world.

use std::cell::RefCell;

pub use bindings::export_plugin;
use bindings::exports::walmask::plugin::masks as wit;

use crate::{Column, ColumnType, ColumnView, Definition, Key, Mask, Result, Setup};

#[allow(unsafe_code, reason = "generated code for the component ABI")]
pub mod bindings {
    wit_bindgen::generate!({ path: "wit", world: "plugin", pub_export_macro: true, export_macro_name: "export_plugin" });
}

pub trait Plugin {
    const MASKS: &'static [Definition];
}

thread_local! {
    /// A handle is an index here.
    static BOUND: RefCell<Vec<Mask>> = const { RefCell::new(Vec::new()) };
}

impl<P: Plugin> wit::Guest for P {
    fn list_masks() -> Vec<wit::MaskInfo> {
        let info = |mask: &Definition| wit::MaskInfo {
            name: mask.name.to_owned(),
            summary: mask.summary.to_owned(),
            outputs: mask.outputs as u32,
        };
        P::MASKS.iter().map(info).collect()
    }

    fn bind(
        mask: String,
        options: String,
        inputs: Vec<wit::ColumnType>,
        outputs: Vec<wit::ColumnType>,
    ) -> Result<wit::Binding, String> {
        std::panic::set_hook(Box::new(|panic| explain(&panic.to_string())));
        let definition = P::MASKS.iter().find(|definition| definition.name == mask).ok_or("no such mask")?;
        let mask = Setup::new(&options, column_types(inputs), column_types(outputs))
            .and_then(|setup| definition.bind(setup))
            .map_err(|refusal| refusal.to_string())?;
        let declared = mask.declarations();
        let declarations = wit::Declarations {
            version: declared.version.clone(),
            outputs: (declared.outputs.iter())
                .map(|output| wit::Output {
                    text: output.text,
                    longest: output.longest,
                    nullable: output.nullable,
                })
                .collect(),
            deterministic: declared.deterministic,
            collision_free: declared.collision_free,
        };
        BOUND.with_borrow_mut(|bound| {
            bound.push(mask);
            Ok(wit::Binding { handle: bound.len() as u32 - 1, declarations })
        })
    }

    fn apply(handle: u32, rows: u32, inputs: Vec<wit::Column>) -> Result<Vec<wit::Column>, String> {
        // The host's offsets need no check: a view reads nothing through one that does not fit.
        let views = inputs.iter().map(|input| {
            let data = str::from_utf8(&input.data).map_err(|_| "text that is not UTF-8")?;
            Ok(ColumnView { data, ends: &input.ends, nulls: &input.nulls })
        });
        let views = views.collect::<Result<Vec<_>, &str>>()?;
        let outputs = BOUND.with_borrow(|bound| {
            let mask = bound.get(handle as usize).ok_or("no such binding")?;
            mask.apply(rows as usize, &views, &Key(())).map_err(|error| error.to_string())
        })?;
        let packed = outputs.into_iter().map(Column::into_parts);
        Ok(packed.map(|(data, ends, nulls)| wit::Column { data: data.into_bytes(), ends, nulls }).collect())
    }
}

/// A library's panic says what the target lacks, but not what a mask can do instead.
fn explain(panic: &str) {
    crate::console::println!("{panic}");
    if panic.contains("time not implemented") {
        crate::console::println!("a mask has no clock: pass the date as an option");
    }
}

fn column_types(types: Vec<wit::ColumnType>) -> Vec<ColumnType> {
    let convert = |wit::ColumnType { name, length, precision, scale, labels }| ColumnType {
        name,
        length,
        precision,
        scale,
        labels,
    };
    types.into_iter().map(convert).collect()
}
