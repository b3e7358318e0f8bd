//! A flatbuffer table, from its fields in the order of the schema.

use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset, field_index_to_field_offset};

/// Where a table, a list or a text lies in the file.
pub type Offset = WIPOffset<UnionWIPOffset>;

#[derive(Clone, Copy)]
pub enum Field {
    /// It keeps the schema's default.
    Absent,
    Flag(bool),
    Byte(i8),
    Integer(i32),
    Unsigned(u32),
    Float(f32),
    Offset(Offset),
}

impl Field {
    pub fn size(size: usize) -> Self {
        Self::Integer(size as i32)
    }
}

pub fn table(builder: &mut FlatBufferBuilder, fields: &[Field]) -> Offset {
    let start = builder.start_table();
    for (index, &field) in fields.iter().enumerate() {
        let slot = field_index_to_field_offset(index as u16);
        match field {
            Field::Absent => {}
            Field::Flag(flag) => builder.push_slot_always(slot, flag),
            Field::Byte(number) => builder.push_slot_always(slot, number),
            Field::Integer(number) => builder.push_slot_always(slot, number),
            Field::Unsigned(number) => builder.push_slot_always(slot, number),
            Field::Float(number) => builder.push_slot_always(slot, number),
            Field::Offset(offset) => builder.push_slot_always(slot, offset),
        }
    }
    builder.end_table(start).as_union_value()
}
