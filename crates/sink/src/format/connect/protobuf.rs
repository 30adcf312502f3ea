//! Protobuf's binary data.

use num_bigint::BigInt;
use prost::encoding::{self, WireType, encode_key, encode_varint};

use super::schema::{Form, Schema, SchemaType, Value};

pub fn write(schema: &Schema, value: &Value<'_>, out: &mut Vec<u8>) {
    // The path of message indexes, in its short form for the first message.
    out.push(0);
    write_body(schema, value, out);
}

fn write_body(schema: &Schema, value: &Value<'_>, out: &mut Vec<u8>) {
    match (value, &schema.kind) {
        (Value::List(values), SchemaType::Struct(members)) => {
            members.iter().zip(values).for_each(|(it, value)| write_field(it.number, &it.schema, value, out));
        }
        (Value::List(elements), SchemaType::Array(schema)) => {
            for element in elements {
                write_delimited(1, out, |out| write_field(1, schema, element, out));
            }
        }
        _ => {}
    }
}

fn write_field(number: u32, schema: &Schema, value: &Value<'_>, out: &mut Vec<u8>) {
    match (schema.form, value, &schema.kind) {
        (Form::Plain, ..) | (_, Value::Null, _) => write_plain(number, schema, value, out),
        (Form::Repeated, Value::List(elements), SchemaType::Array(schema)) => {
            elements.iter().for_each(|element| write_field(number, schema, element, out));
        }
        (Form::Wrapped, ..) => write_delimited(number, out, |out| write_unless_zero(1, schema, value, out)),
        _ => write_unless_zero(number, schema, value, out),
    }
}

fn write_unless_zero(number: u32, schema: &Schema, value: &Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Boolean(false) | Value::Integer(0) => {}
        Value::Float(float) if float.to_bits() == 0 => {}
        Value::Double(double) if double.to_bits() == 0 => {}
        Value::Text(text) if text.is_empty() => {}
        Value::Bytes(bytes) if bytes.is_empty() => {}
        _ => write_plain(number, schema, value, out),
    }
}

fn write_plain(number: u32, schema: &Schema, value: &Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Null => {}
        Value::Boolean(flag) => encoding::bool::encode(number, flag, out),
        Value::Integer(integer) => encoding::int64::encode(number, integer, out),
        Value::Float(float) => encoding::float::encode(number, float, out),
        Value::Double(double) => encoding::double::encode(number, double, out),
        Value::Text(text) => write_delimited(number, out, |out| out.extend_from_slice(text.as_bytes())),
        Value::Bytes(bytes) => match schema.decimal() {
            None => encoding::bytes::encode(number, bytes, out),
            // As Confluent's converter writes one, with the number of this value's digits.
            Some((_, scale)) if schema.form == Form::OmitsZero => write_delimited(number, out, |out| {
                let digits = BigInt::from_signed_bytes_be(bytes).magnitude().to_string().len();
                encoding::bytes::encode(1, bytes, out);
                encoding::uint64::encode(2, &(digits as u64), out);
                (scale != 0).then(|| encoding::uint32::encode(3, &scale, out));
            }),
            Some((precision, scale)) => write_delimited(number, out, |out| {
                encoding::bytes::encode(1, bytes, out);
                precision.inspect(|precision| encoding::uint32::encode(2, precision, out));
                encoding::uint32::encode(3, &scale, out);
            }),
        },
        Value::List(_) => write_delimited(number, out, |out| write_body(schema, value, out)),
    }
}

fn write_delimited(number: u32, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    encode_key(number, WireType::LengthDelimited, out);
    let start = out.len();
    write(out);
    let length = out.len() - start;
    encode_varint(length as u64, out);
    out[start..].rotate_left(length);
}
