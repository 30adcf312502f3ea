//! Avro's binary data.

use prost::encoding::encode_varint;

use super::schema::{Schema, SchemaType, Value};

pub fn write(schema: &Schema, value: &Value<'_>, out: &mut Vec<u8>) {
    if schema.optional {
        write_long(schema.null_branch() ^ i64::from(!matches!(value, Value::Null)), out);
    }
    match (value, &schema.kind) {
        (Value::Boolean(flag), _) => out.push(u8::from(*flag)),
        (Value::Integer(number), _) => write_long(*number, out),
        (Value::Float(number), _) => out.extend_from_slice(&number.to_le_bytes()),
        (Value::Double(number), _) => out.extend_from_slice(&number.to_le_bytes()),
        (Value::Text(text), _) => write_bytes(text.as_bytes(), out),
        (Value::Bytes(bytes), _) => write_bytes(bytes, out),
        (Value::List(elements), SchemaType::Array(schema)) => {
            if !elements.is_empty() {
                write_long(elements.len() as i64, out);
                elements.iter().for_each(|element| write(schema, element, out));
            }
            write_long(0, out);
        }
        (Value::List(values), SchemaType::Struct(members)) => {
            members.iter().zip(values).for_each(|(member, value)| write(&member.schema, value, out));
        }
        (Value::Null | Value::List(_), _) => {}
    }
}

fn write_long(number: i64, out: &mut Vec<u8>) {
    encode_varint(((number << 1) ^ (number >> 63)) as u64, out);
}

fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}
