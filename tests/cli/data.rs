//! Samples as people really have them. The models return their input, so `run` shows what was read.

use std::io::{Cursor, Write};

use crate::support::Folder;

/// A folder whose `model.mlir` returns its arguments, which have these types, as `f32`.
fn with_echo(types: &[&str]) -> Folder {
    let floats: Vec<_> = types.iter().map(|ty| format!("tensor<{}>", ty.replace("i32", "f32"))).collect();
    let each =
        |line: &dyn Fn(usize) -> String, separator| (0..types.len()).map(line).collect::<Vec<_>>().join(separator);
    let arguments = each(&|n| format!("%a{n}: tensor<{}>", types[n]), ", ");
    let body = each(&|n| format!("%r{n} = stablehlo.convert %a{n} : (tensor<{}>) -> {}", types[n], floats[n]), "\n");
    let (results, floats) = (each(&|n| format!("%r{n}"), ", "), floats.join(", "));
    let folder = Folder::new();
    folder.write(
        "model.mlir",
        format!("func.func @main({arguments}) -> ({floats}) {{\n{body}\nreturn {results} : {floats}\n}}"),
    );
    folder
}

fn npy(descr: &str, is_fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if is_fortran { "True" } else { "False" };
    let header = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape})}}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn floats(shape: &str, values: &[f32]) -> Vec<u8> {
    npy("<f4", false, shape, bytemuck::cast_slice(values))
}

fn compressed_npz(arrays: &[(String, Vec<u8>)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (key, bytes) in arrays {
        archive.start_file(format!("{key}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn any_layout_of_an_array_gives_the_same_rows() {
    let folder = with_echo(&["1x2xf32"]);
    let count = 40_000;
    let column_major: Vec<_> =
        (0..2).flat_map(|column| (0..count).flat_map(move |row| f64::from(2 * row + column).to_be_bytes())).collect();
    folder.write("x.npz", compressed_npz(&[("arr_0".into(), npy(">f8", true, &format!("{count}, 2"), &column_major))]));
    assert_eq!(folder.result_of("model.mlir --limit 2", "x.npz"), [0.0, 1.0, 40_000.0, 40_001.0]);
}

#[test]
fn files_come_in_natural_order_and_fill_the_batch() {
    let folder = with_echo(&["2x1xf32"]);
    folder.write("data/10.npy", floats("2, 1", &[4.0, 5.0]));
    folder.write("data/9.npy", floats("3, 1", &[1.0, 2.0, 3.0]));
    for stray in ["data/.DS_Store", "data/README.txt", "data/labels.npy"] {
        folder.write(stray, "stray");
    }
    folder
        .quantize("run model.mlir --inputs data -o out.npz")
        .succeeds()
        .says(&[".DS_Store, README.txt, labels.npy", "1 of the 5 rows"]);
    assert_eq!(folder.read_result("out.npz", "out0"), [1.0, 2.0, 3.0, 4.0]);
}

#[test]
fn inputs_bind_by_name_and_never_by_order() {
    let folder = with_echo(&["f32"; 11]);
    let mut arrays: Vec<_> = (0..11u8).rev().map(|n| (format!("arg{n}"), floats("", &[n.into()]))).collect();
    folder.write("x.npz", compressed_npz(&arrays));
    folder.quantize("run model.mlir --inputs x.npz -o out.npz").succeeds();
    assert_eq!(["out2", "out10"].map(|key| folder.read_result("out.npz", key)[0]), [2.0, 10.0]);

    (arrays[9].0, arrays[10].0) = ("one".into(), "zero".into());
    folder.write("x.npz", compressed_npz(&arrays));
    folder.quantize("run model.mlir --inputs x.npz").fails_with(&["--input arg0=", "--input arg1="]);
    assert_eq!(folder.result_of("model.mlir --input arg0=one --input arg1=zero", "x.npz"), [1.0]);
}

#[test]
fn wrong_arrays_are_refused_with_their_cause() {
    let folder = with_echo(&["1x3x2x2xi32"]);
    for (bytes, cause) in [
        (npy("<i4", false, "1, 2, 2, 3", &[0; 48]), "NHWC"),
        (floats("1, 3, 2, 2", &[0.5; 12]), "element type"),
        (npy("<i8", false, "1, 3, 2, 2", &[1; 96]), "does not fit the model's type i32"),
        (npy("<i4", false, "4000000000, 3, 2, 2", &[0; 48]), "cut short"),
        (npy("|O", false, "1,", &[0; 8]), "not plain numbers"),
    ] {
        folder.write("x.npy", bytes);
        folder.quantize("run model.mlir --inputs x.npy").fails_with(&["x.npy", cause]);
    }
}

#[test]
fn images_take_the_models_layout_and_the_chosen_scale() {
    let folder = with_echo(&["1x3x5x5xf32"]);
    folder.write("images/cat/.keep", "");
    image::RgbaImage::from_pixel(20, 10, image::Rgba([255, 0, 255, 9])).save(folder.path("images/cat/a.png")).unwrap();
    folder.quantize("run model.mlir --inputs images").fails_with(&["--image-preprocess imagenet", "--mean"]);
    assert_eq!(
        folder.result_of("model.mlir --image-preprocess signed", "images"),
        [[1.0; 25], [-1.0; 25], [1.0; 25]].concat()
    );
    assert_eq!(
        folder.result_of("model.mlir --mean 0,1,0.5 --std 0.5", "images"),
        [[2.0; 25], [-2.0; 25], [1.0; 25]].concat()
    );
}

#[test]
fn tables_are_read_as_spreadsheets_save_them() {
    let folder = with_echo(&["1x2xf32"]);
    let utf16 = |text: &str| format!("\u{FEFF}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for table in [
        b"1.5,2\n-3,4000.25\n".to_vec(),
        b"\xEF\xBB\xBFid,a,b,label\r\n7,1.5,2,0\r\n\r\n8,-3,\"4,000.25\",1\r\n".to_vec(),
        b"Measurements;;\n;;\na;b;label\n1,5;2;0\n-3;4.000,25;1\n".to_vec(),
        utf16("a\tb\r\n1.5\t2\r\n-3\t4000.25\r\n"),
    ] {
        folder.write("rows.csv", table);
        assert_eq!(folder.result_of("model.mlir", "rows.csv"), [1.5, 2.0, -3.0, 4000.25]);
    }
    folder.write("rows.csv", "a,b\n1,2\n\n3,n/a\n4,5\n6,7\n");
    folder.quantize("run model.mlir --inputs rows.csv").fails_with(&["rows.csv:4", "column `b`"]);
}

#[test]
fn labels_come_from_a_column_or_a_file() {
    let folder = with_echo(&["1x2xf32"]);
    folder.write("rows.csv", "a,b,label\n1,0,0\n0,1,1\n1,0,1\n0,1,1\n");
    folder.write("labels.txt", "label\r\n1\r\n1\r\n1\r\n0\r\n");
    let compare = |flags: &str| folder.quantize(&format!("compare model.mlir model.mlir --eval rows.csv {flags}"));
    compare("").succeeds().says(&["75.0"]);
    compare("--labels labels.txt").succeeds().says(&["25.0"]);
    folder.write("labels.txt", "1\n0\n1\n");
    compare("--labels labels.txt").fails_with(&["3 labels for 4 samples"]);
}

const TOKENIZER: &str = r#"{"version": "1.0", "pre_tokenizer": {"type": "Whitespace"},
  "model": {"type": "WordLevel", "unk_token": "?", "vocab": {"[PAD]": 0, "?": 1, "a": 2, "b": 3}}}"#;

#[test]
fn text_is_padded_per_line_or_cut_into_windows() {
    let folder = with_echo(&["1x3xi32", "1x3xi32"]);
    folder.write("tokenizer.json", TOKENIZER);
    folder.write("lines.tsv", "sentence\tlabel\n\"a b\t1\nb\t0\n");
    folder.write("lines.jsonl", "{\"text\": \"c a b b\"}\n{\"text\": \"b\"}\n");
    folder.quantize("run model.mlir --inputs lines.tsv").fails_with(&["--tokenizer"]);
    folder
        .quantize("run model.mlir --inputs lines.tsv --tokenizer tokenizer.json")
        .fails_with(&["--input arg0=input_ids"]);
    for file in ["lines.tsv", "lines.jsonl"] {
        assert_eq!(
            folder.result_of("model.mlir --tokenizer tokenizer.json --input arg0=input_ids", file),
            [1.0, 2.0, 3.0, 3.0, 0.0, 0.0]
        );
        assert_eq!(folder.read_result("result.npz", "out1"), [1.0, 1.0, 1.0, 1.0, 0.0, 0.0]);
    }
    let folder = with_echo(&["1x2xi32"]);
    folder.write("tokenizer.json", TOKENIZER);
    folder.write("book.txt", "a b b\na a\n");
    assert_eq!(folder.result_of("model.mlir --tokenizer tokenizer.json", "book.txt"), [2.0, 3.0, 3.0, 2.0]);
}
