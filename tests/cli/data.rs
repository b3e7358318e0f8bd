//! Samples as people really have them. The models return their input, so `run` shows what was read.

use std::io::{Cursor, Write};

use crate::support::{Folder, noise};

/// A folder whose `model.mlir` returns its arguments, which have these types, as `f32`.
pub fn with_echo(types: &[&str]) -> Folder {
    let floats: Vec<_> = types
        .iter()
        .map(|ty| format!("tensor<{}>", ty.rsplit_once('x').map_or("f32".into(), |(shape, _)| format!("{shape}xf32"))))
        .collect();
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

pub fn floats(shape: &str, values: &[f32]) -> Vec<u8> {
    npy("<f4", false, shape, bytemuck::cast_slice(values))
}

pub fn integers(shape: &str, values: &[i32]) -> Vec<u8> {
    npy("<i4", false, shape, bytemuck::cast_slice(values))
}

pub fn compressed_npz(arrays: &[(String, Vec<u8>)]) -> Vec<u8> {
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
fn tables_are_matched_by_their_column_names() {
    let folder = with_echo(&["1x2xf32"]);
    folder.write("data/a.csv", "id,age,height\n0,1,2\n");
    folder.write("data/b.csv", "Height,label,age\n4,0,3\n");
    assert_eq!(folder.result_of("model.mlir", "data"), [1.0, 2.0, 3.0, 4.0]);
    folder.write("eval.csv", "height,age,label\n2,1,1\n");
    folder.quantize("model.mlir --calib data --eval eval.csv").succeeds().says(&["matched by name", "100.0%"]);
    folder.write("data/c.csv", "age,weight\n5,6\n");
    folder.quantize("run model.mlir --inputs data").fails_with(&["c.csv", "not those of", "weight"]);
}

#[test]
fn totals_and_headers_of_numbers_are_no_samples() {
    let folder = with_echo(&["1x3xf32"]);
    let values: Vec<_> = noise(1, 36).iter().map(|draw| (draw.abs() * 1000.0).round() / 1000.0).collect();
    let body = |has_ids: bool| -> String {
        let line = |(id, row): (usize, &[f32])| {
            format!("{}{},{},{}\n", if has_ids { format!("{id},") } else { String::new() }, row[0], row[1], row[2])
        };
        values.chunks(3).enumerate().map(line).collect()
    };
    let sums = [0, 1, 2].map(|column| values.iter().skip(column).step_by(3).sum::<f32>().to_string()).join(",");
    let (numbered, bare) = (body(true), body(false));
    for (table, line) in [
        (format!("id,a,b,c\n{numbered}Grand Total,{sums}\n"), "line 14"),
        (format!("id,a,b,c\n{numbered}Summe,{sums}\nMean,1,1,1\n"), "line 14, 15"),
        (format!("id,a,b,c\n{}", numbered.replace("\n5,", "\nSubtotal,9,9,9\n5,")), "line 7"),
        (format!("a,b,c\n{bare}{sums}\n"), "line 14"),
        (format!("a,b,c\n{sums}\n{bare}"), "line 2"),
        (format!("2021,2022,2023\n{bare}"), "line 1 "),
        (format!("2020,1990,2005\n{bare}"), "line 1 "),
        (format!("400.5,410,455\n{bare}"), "line 1 "),
        (format!("1,2,3\n{bare}"), "line 1 "),
    ] {
        folder.write("rows.csv", &table);
        folder.quantize("run model.mlir --inputs rows.csv -o out.npz").succeeds().says(&[line]);
        assert_eq!(folder.read_result("out.npz", "out0"), values, "{table}");
    }
    // Classes may be called anything, and a short table of counts has no header.
    for table in ["label,a,b,c\nmean,1,2,3\nkind,2,5,4\n", "1,2,3\n2,5,4\n"] {
        folder.write("rows.csv", table);
        assert_eq!(folder.result_of("model.mlir", "rows.csv"), [1.0, 2.0, 3.0, 2.0, 5.0, 4.0]);
    }
}

#[test]
fn an_array_of_an_unknown_type_matters_only_if_it_is_used() {
    let folder = with_echo(&["1x2xf32"]);
    let arrays = [("files".into(), npy("<U1", false, "1,", b"a\0\0\0")), ("x".into(), floats("1, 2", &[1.0, 2.0]))];
    folder.write("x.npz", compressed_npz(&arrays));
    assert_eq!(folder.result_of("model.mlir", "x.npz"), [1.0, 2.0]);
    folder.quantize("run model.mlir --inputs x.npz --input arg0=files").fails_with(&["`files`", "not plain numbers"]);

    let header = r#"{"arg0": {"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 8]},
        "unused": {"dtype": "F3_NEW", "shape": [1], "data_offsets": [8, 9]}}"#;
    let length = (header.len() as u64).to_le_bytes();
    folder
        .write("w.safetensors", [&length[..], header.as_bytes(), bytemuck::cast_slice(&[3f32, 4.0]), &[127]].concat());
    folder.quantize("run model.mlir --weights w.safetensors").succeeds().says(&["[3, 4]"]);

    folder.write("x.tfrecord", b"\x1F\x8B\x08\0\0\0\0\0\0\x03\x03\0\0\0\0\0\0\0\0\0");
    folder.quantize("run model.mlir --inputs x.tfrecord").fails_with(&["x.tfrecord", "compressed with GZIP"]);
}

#[test]
fn a_mask_rounds_to_infinity_and_other_overflow_is_refused() {
    for (ty, mask) in [("2xbf16", f32::MIN), ("2xf16", f32::MIN), ("2xf16", -1e9)] {
        let folder = with_echo(&[ty]);
        folder.write("mask.npy", floats("2,", &[0.0, mask]));
        assert_eq!(folder.result_of("model.mlir", "mask.npy"), [0.0, f32::NEG_INFINITY]);
    }
    let folder = with_echo(&["2xf16"]);
    folder.write("x.npy", floats("2,", &[0.0, 1e6]));
    folder.quantize("run model.mlir --inputs x.npy").fails_with(&["does not fit"]);
}

#[test]
fn sixteen_bit_images_keep_their_values() {
    let values: Vec<u16> = (0..25).map(|step| step * 163).collect();
    for (ty, flags, divisor) in [("ui16", "", 1.0), ("f32", "--image-preprocess raw", 1.0), ("f32", "--std 1", 65535.0)]
    {
        let folder = with_echo(&[&format!("1x5x5x1x{ty}")]);
        let image = image::ImageBuffer::<image::Luma<u16>, _>::from_raw(5, 5, values.clone()).unwrap();
        image.save(folder.path("scan.png")).unwrap();
        let expected: Vec<_> = values.iter().map(|&value| f32::from(value) / divisor).collect();
        assert_eq!(folder.result_of(&format!("model.mlir {flags}"), "scan.png"), expected);
    }
}

#[test]
fn grey_and_the_centre_are_those_of_pillow_and_torchvision() {
    let folder = with_echo(&["1x2x2x1xui8"]);
    // Only the two columns that torchvision keeps of five are red.
    let colour = |x: u32, _| image::Rgb(if (2..4).contains(&x) { [255, 0, 0] } else { [0; 3] });
    image::RgbImage::from_fn(5, 2, colour).save(folder.path("image.png")).unwrap();
    assert_eq!(folder.result_of("model.mlir", "image.png"), [76.0; 4]);
}

#[test]
fn half_a_jpeg_is_refused() {
    let folder = with_echo(&["1x64x64x3xui8"]);
    let pixels = noise(1, 64 * 64 * 3).iter().map(|draw| (128.0 + 40.0 * draw) as u8).collect();
    image::RgbImage::from_raw(64, 64, pixels).unwrap().save(folder.path("image.jpg")).unwrap();
    folder.quantize("run model.mlir --inputs image.jpg").succeeds();
    let bytes = std::fs::read(folder.path("image.jpg")).unwrap();
    folder.write("image.jpg", &bytes[..bytes.len() / 2]);
    folder.quantize("run model.mlir --inputs image.jpg").fails_with(&["image.jpg", "cut short"]);
}

pub const TOKENIZER: &str = r#"{"version": "1.0", "pre_tokenizer": {"type": "Whitespace"},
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

/// What a model of `length` tokens gets as `output`, from `line` and a tokenizer with more `fields`.
fn tokenized(length: &str, fields: &str, line: &str, output: &str) -> Vec<f32> {
    let ty = format!("1x{length}xi32");
    let folder = with_echo(&[&ty, &ty]);
    folder.write("tokenizer.json", TOKENIZER.replacen('{', &format!("{{{fields}"), 1));
    folder.write("text.jsonl", line);
    let other = if output == "input_ids" { "attention_mask" } else { "input_ids" };
    folder.result_of(
        &format!("model.mlir --tokenizer tokenizer.json --input arg0={output} --input arg1={other}"),
        "text.jsonl",
    )
}

#[test]
fn the_tokenizers_own_settings_hold() {
    let truncation = |length: usize, direction: &str, strategy: &str| {
        format!(
            r#""truncation": {{"max_length": {length}, "direction": "{direction}", "strategy": "{strategy}", "stride": 0}},"#
        )
    };
    let padding = r#""padding": {"strategy": "BatchLongest", "direction": "Left", "pad_to_multiple_of": 3,
        "pad_id": 1, "pad_type_id": 1, "pad_token": "?"},"#;
    let roberta = r#""post_processor": {"type": "RobertaProcessing", "cls": ["a", 2], "sep": ["b", 3],
        "trim_offsets": true, "add_prefix_space": false},"#;
    let (text, pair) = (r#"{"text": "a a b b"}"#, r#"{"text": "a a a", "text_pair": "b b"}"#);
    for (length, fields, line, output, expected) in [
        ("3", &truncation(9, "Left", "LongestFirst")[..], text, "input_ids", &[2, 3, 3][..]),
        ("3", &truncation(2, "Right", "LongestFirst"), text, "input_ids", &[2, 2, 0]),
        ("?", &truncation(4, "Right", "OnlySecond"), pair, "input_ids", &[2, 2, 2, 3]),
        ("?", padding, text, "input_ids", &[1, 1, 2, 2, 3, 3]),
        ("5", padding, text, "token_type_ids", &[1, 0, 0, 0, 0]),
        ("5", "", pair, "token_type_ids", &[0, 0, 0, 1, 1]),
        ("5", "", text, "position_ids", &[0, 1, 2, 3, 4]),
        ("7", roberta, text, "position_ids", &[1, 2, 3, 4, 5, 6, 0]),
    ] {
        let expected: Vec<_> = expected.iter().map(|&id: &u8| f32::from(id)).collect();
        assert_eq!(tokenized(length, fields, line, output), expected, "{fields}");
    }
}

#[test]
fn a_newer_tokenizer_is_refused_by_its_version() {
    let folder = with_echo(&["1x2xi32"]);
    folder.write("tokenizer.json", TOKENIZER.replace("1.0", "2.0"));
    folder.write("text.txt", "a b a");
    folder
        .quantize("run model.mlir --inputs text.txt --tokenizer tokenizer.json")
        .fails_with(&["version 2.0", "too new"]);
}

#[test]
fn every_image_format_gives_the_same_pixels() {
    let folder = with_echo(&["1x2x3x3xf32"]);
    let image = image::RgbImage::from_fn(3, 2, |x, y| image::Rgb([x as u8, y as u8, 200]));
    folder.write("images/.keep", "");
    for extension in ["png", "webp", "bmp", "tif", "TIFF"] {
        image.save(folder.path(&format!("images/a.{extension}"))).unwrap();
    }
    let pixels: Vec<_> = image.iter().map(|&value| f32::from(value)).collect();
    assert_eq!(folder.result_of("model.mlir --image-preprocess raw", "images"), pixels.repeat(5));

    image::Rgb32FImage::from_pixel(3, 2, image::Rgb([7.0; 3])).save(folder.path("deep.tif")).unwrap();
    folder.quantize("run model.mlir --image-preprocess raw --inputs deep.tif").fails_with(&["floats outside 0..1"]);
}

#[test]
fn passing_over_most_of_a_folder_is_an_error() {
    let folder = with_echo(&["1x2xf32"]);
    folder.write_npy("data/1.npy", &[1, 2], &[1.0_f32, 2.0]);
    for name in ["README.md", "labels.csv", "config.json", ".hidden", "1.xml", "2.heic"] {
        folder.write(&format!("data/{name}"), "");
    }
    folder.quantize("run model.mlir --inputs data").succeeds().says(&["passed over in data"]);
    folder.write("data/3.csv", "3,4");
    folder.quantize("run model.mlir --inputs data").fails_with(&["only 1 of the 3 files", "2.heic, 3.csv"]);
}

fn copy_sample(folder: &Folder, name: &str) {
    let samples = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples");
    folder.write(name, std::fs::read(samples.join(name)).unwrap());
}

fn write_wav(folder: &Folder, name: &str, sample_rate: u32, codes: &[i16]) {
    let spec =
        hound::WavSpec { channels: 1, sample_rate, bits_per_sample: 16, sample_format: hound::SampleFormat::Int };
    let mut bytes = Cursor::new(Vec::new());
    let mut writer = hound::WavWriter::new(&mut bytes, spec).unwrap();
    for &code in codes {
        writer.write_sample(code).unwrap();
    }
    writer.finalize().unwrap();
    folder.write(name, bytes.into_inner());
}

#[test]
fn sounds_are_cut_or_filled_to_the_models_length() {
    let ramp: Vec<_> = (-12..12).map(|step| step as f32 / 16.0).collect();
    let halved: Vec<_> = ramp.iter().map(|value| value / 2.0).collect();
    for (ty, expected) in [
        ("1x10xf32", halved[..20].to_vec()),
        ("?x?x1xf32", halved.clone()),
        ("1x2x24xf32", [ramp.clone(), vec![0.0; 24]].concat()),
    ] {
        let folder = with_echo(&[ty]);
        copy_sample(&folder, "ramp.flac");
        assert_eq!(folder.result_of("model.mlir", "ramp.flac"), expected, "{ty}");
    }

    let folder = with_echo(&["1x10xf32"]);
    write_wav(&folder, "sounds/a.wav", 8000, &[16_384, -32_768]);
    assert_eq!(folder.result_of("model.mlir", "sounds"), [&[0.5, -1.0][..], &[0.0; 8]].concat());
    write_wav(&folder, "sounds/b.wav", 44_100, &[1; 30]);
    folder.quantize("run model.mlir --inputs sounds").fails_with(&["44100 Hz", "8000 Hz", "b.wav"]);
    folder.write("cut.wav", &std::fs::read(folder.path("sounds/b.wav")).unwrap()[..60]);
    folder.quantize("run model.mlir --inputs cut.wav").fails_with(&["cannot read the sound", "cut.wav"]);

    let folder = with_echo(&["1x80x300xf32"]);
    copy_sample(&folder, "ramp.flac");
    folder.quantize("run model.mlir --inputs ramp.flac").fails_with(&["not a waveform"]);
}

#[test]
fn parquet_files_hold_rows_or_text() {
    let folder = with_echo(&["1x3xf32"]);
    copy_sample(&folder, "rows.parquet");
    assert_eq!(folder.result_of("model.mlir", "rows.parquet"), [1.5, 2.0, 0.1, -3.0, 4000.25, 5.0]);
    folder.write("cut.parquet", &std::fs::read(folder.path("rows.parquet")).unwrap()[..300]);
    folder.quantize("run model.mlir --inputs cut.parquet").fails_with(&["cannot read cut.parquet"]);

    let folder = with_echo(&["1x4xi32"]);
    folder.write("tokenizer.json", TOKENIZER);
    copy_sample(&folder, "chats.parquet");
    let ids = folder.result_of("model.mlir --tokenizer tokenizer.json", "chats.parquet");
    assert_eq!(ids, [2.0, 3.0, 2.0, 0.0, 3.0, 0.0, 0.0, 0.0]);
}

#[test]
fn a_request_and_its_answer_are_one_text_and_empty_rows_are_none() {
    let folder = with_echo(&["1x4xi32"]);
    folder.write("tokenizer.json", TOKENIZER);
    for (name, rows) in [
        ("a.jsonl", r#"{"completion": "b a", "prompt": "a"}"#),
        ("b.jsonl", r#"{"instruction": "a", "input": "b", "output": "a"}"#),
        ("c.jsonl", r#"{"prompt": "a", "messages": [{"content": "a"}, {"content": "b a"}]}"#),
        ("d.jsonl", "{\"text\": \"\"}\n{\"text\": \"a b a\"}\n{\"text\": null, \"id\": 3}\n{}"),
        ("e.csv", "id,prompt,response\n1,a,b a\n2,,\n"),
    ] {
        folder.write(name, rows);
        assert_eq!(folder.result_of("model.mlir --tokenizer tokenizer.json", name), [2.0, 3.0, 2.0, 0.0], "{name}");
    }
    let run = || folder.quantize("run model.mlir --tokenizer tokenizer.json --inputs rows.jsonl");
    folder.write("rows.jsonl", "{\"text\": \"a\"}\n{\"body\": \"a b\"}");
    run().succeeds().says(&["without `body`", "1 row without text in `text`, at line 2"]);
    folder.write("rows.jsonl", "{\"text\": \"a\"}\n{\"body\": \"a b\"}\n{\"body\": \"b b\"}");
    run().fails_with(&["2 of the 3 rows have no text", "rows.jsonl:2"]);
}

#[test]
fn statistics_keep_the_order_of_their_columns() {
    let folder = Folder::new();
    let model = "func.func @main(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
      %w = stablehlo.constant dense<[[1.0, -0.3], [0.7, 0.9]]> : tensor<2x2xf32>
      %y = stablehlo.dot %x, %w : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
      return %y : tensor<1x2xf32>
    }";
    folder.write("model.mlir", model);
    folder.write("ab.csv", "a,b\n0.3,9\n-0.7,2\n0.1,5\n");
    folder.write("ba.csv", "b,a\n9,0.3\n2,-0.7\n5,0.1\n");
    for name in ["ab", "ba"] {
        folder.quantize(&format!("calibrate model.mlir --calib {name}.csv -o {name}.stats")).succeeds();
        folder.quantize(&format!("model.mlir --stats ab.stats --eval {name}.csv --report {name}.json")).succeeds();
    }
    assert_eq!(folder.json("ab.json")["outputs"], folder.json("ba.json")["outputs"]);
    folder.quantize("merge ab.stats ba.stats -o all.stats").fails_with(&["another order"]);
}
