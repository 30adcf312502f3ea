//! Masks that give `ok`, until a batch holds `poison`. They bypass the SDK, which lets no mask do what these do.
#![cfg(target_family = "wasm")]
#![allow(unsafe_code, reason = "the component ABI is made of raw exports")]

use std::hint::black_box;

use walmask_sdk::console::println;
use walmask_sdk::guest::bindings::exports::walmask::plugin::masks::{
    Binding, Column, ColumnType, Declarations, Guest, MaskInfo, Output,
};
use walmask_sdk::guest::bindings::walmask::plugin::keys;

/// Is given the input, which it puts in its result wherever it can, and a sound result to spoil.
type Fault = fn(Column, &mut Vec<Column>);

const MASKS: &[(&str, Fault)] = &[
    ("no_columns", |_, results| results.clear()),
    ("extra_column", |input, results| results.push(input)),
    ("extra_row", |mut input, results| {
        input.ends.push(input.data.len() as u32);
        input.nulls.push(0);
        results[0] = input;
    }),
    ("missing_flag", |_, results| results[0].nulls.clear()),
    ("offset_beyond", |mut input, results| {
        input.ends[0] = u32::MAX;
        results[0] = input;
    }),
    ("stowaway", |input, results| results[0].data.extend(input.data)),
    ("null_with_data", |mut input, results| {
        input.nulls.fill(1);
        results[0] = input;
    }),
    ("invalid_utf8", |input, results| lengthen(&mut results[0], &[&input.data[..], b"\xff"].concat())),
    ("nul", |input, results| lengthen(&mut results[0], &[&input.data[..], b"\0"].concat())),
    ("huge", |_, results| lengthen(&mut results[0], &vec![b'x'; 4 << 20])),
    ("hoard", |_, _| {
        loop {
            std::mem::forget(black_box(Vec::<u8>::with_capacity(8 << 20)));
        }
    }),
    ("recurse", |_, _| _ = black_box(recurse(0))),
    ("gamble", |_, _| drop(keys::random(1))),
    ("print", |input, _| println!("saw {}", String::from_utf8_lossy(&input.data))),
];

/// Appends to the last value.
fn lengthen(column: &mut Column, bytes: &[u8]) {
    column.data.extend_from_slice(bytes);
    column.ends.pop();
    column.ends.push(column.data.len() as u32);
}

/// It keeps nothing in the plugin's own memory, so the stack that overflows is the host's.
fn recurse(depth: u64) -> u64 {
    if depth == u64::MAX { 0 } else { recurse(depth + 1).rotate_left(7) ^ recurse(depth + 2) }
}

struct Unsound;

impl Guest for Unsound {
    fn list_masks() -> Vec<MaskInfo> {
        let info =
            |&(name, _): &(&str, _)| MaskInfo { name: name.to_owned(), summary: String::new(), outputs: 1 };
        MASKS.iter().map(info).collect()
    }

    fn bind(mask: String, _: String, _: Vec<ColumnType>, _: Vec<ColumnType>) -> Result<Binding, String> {
        let handle = MASKS.iter().position(|(name, _)| *name == mask).ok_or("no such mask")? as u32;
        let outputs = vec![Output { text: true, longest: None, nullable: true }];
        let version = "1".to_owned();
        Ok(Binding {
            handle,
            declarations: Declarations { version, outputs, deterministic: true, collision_free: false },
        })
    }

    fn apply(handle: u32, rows: u32, mut inputs: Vec<Column>) -> Result<Vec<Column>, String> {
        let ends = (1..=rows).map(|row| 2 * row).collect();
        let mut results =
            vec![Column { data: b"ok".repeat(rows as usize), ends, nulls: vec![0; rows as usize] }];
        let input = inputs.remove(0);
        if String::from_utf8_lossy(&input.data).contains("poison") {
            MASKS[handle as usize].1(input, &mut results);
        }
        Ok(results)
    }
}

walmask_sdk::guest::export_plugin!(Unsound with_types_in walmask_sdk::guest::bindings);
