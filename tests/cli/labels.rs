//! Where labels come from, how they meet their samples, and what happens if they do not fit.

use crate::data::{TOKENIZER, with_echo};
use crate::graph::Graph;
use crate::support::{Folder, noise};

fn top_1(folder: &Folder, flags: &str) -> f64 {
    folder.quantize(&format!("compare model.mlir model.mlir {flags} --report report.json")).succeeds();
    folder.json("report.json")["accuracy"][0]["float"].as_f64().unwrap()
}

#[test]
fn labels_come_from_a_column_or_a_file() {
    let folder = with_echo(&["1x2xf32"]);
    folder.write("rows.csv", "a,b,label\n1,0,0\n0,1,1\n1,0,1\n0,1,1\n");
    folder.write("labels.txt", "label\r\n1\r\n1\r\n1\r\n0\r\n");
    assert_eq!(top_1(&folder, "--eval rows.csv"), 0.75);
    assert_eq!(top_1(&folder, "--eval rows.csv --labels labels.txt"), 0.25);
    folder.write("named.csv", folder.read("rows.csv").replace("label", "species"));
    assert_eq!(top_1(&folder, "--eval named.csv --labels species"), 0.75);

    let compare = |flags: &str| folder.quantize(&format!("compare model.mlir model.mlir --eval rows.csv {flags}"));
    assert!(!compare("--no-labels").succeeds().stdout.contains("top-1"));
    folder.write("labels.txt", "1\n0\n1\n");
    compare("--labels labels.txt").fails_with(&["3 labels for 4 samples"]);
}

#[test]
fn guessed_labels_that_do_not_fit_are_dropped_and_named_ones_refused() {
    for (outputs, column, classes, cause) in [
        (1, "label", ["0", "1", "1"], "a score for each class"),
        (3, "class", ["1", "2", "3"], "label 3 is no class"),
        (3, "target", ["0.5", "1", "2"], "not a class number"),
        (3, "label", ["dog", "fox", "dog"], "2 class names, but the model has 3 outputs"),
    ] {
        let (folder, (mut graph, x)) = (Folder::new(), Graph::new(&[1, 2]));
        let y = graph.dot(&x, &noise(1, 2 * outputs));
        folder.write("model.mlir", graph.finish(&y));
        let cells = noise(2, 24);
        let rows =
            cells.chunks(2).zip(classes.iter().cycle()).map(|(row, class)| format!("{},{},{class}\n", row[0], row[1]));
        folder.write("rows.csv", format!("a,b,{column}\n{}", rows.collect::<String>()));

        for named in [&format!("--labels {column}"), "--max-drop 1"] {
            folder.quantize(&format!("model.mlir --calib rows.csv {named}")).fails_with(&[cause]);
        }
        assert!(!folder.path("model.quant.mlir").exists());
        folder.quantize("model.mlir --calib rows.csv").succeeds().says(&["note: the labels", cause]);
        assert!(!folder.quantize("model.mlir --calib rows.csv --no-labels").succeeds().stderr.contains("labels"));
    }
}

#[test]
fn a_column_with_the_name_of_a_label_can_be_a_feature() {
    let folder = with_echo(&["1x3xf32"]);
    folder.write("points.csv", "id,x,y,z\n1,4,5,6\n");
    assert_eq!(folder.result_of("model.mlir", "points.csv"), [4.0, 5.0, 6.0]);
    folder.write("rows.csv", "age,class,fare\n30,2,9.5\n");
    folder.quantize("model.mlir --calib rows.csv").fails_with(&["takes 3 numbers", "2 columns"]);
    folder.quantize("model.mlir --calib rows.csv --no-labels").succeeds();
}

#[test]
fn the_next_tokens_are_no_labels_for_a_classifier() {
    let folder = with_echo(&["1x4xi32"]);
    folder.write("tokenizer.json", TOKENIZER);
    folder.write("text.txt", "a b b a\nb a a b\na\n");
    folder.quantize("model.mlir --calib text.txt --tokenizer tokenizer.json").succeeds().says(&["are not used"]);
}

#[test]
fn labels_with_ids_are_joined_by_id() {
    let folder = with_echo(&["1x2xf32"]);
    folder.write("rows.csv", "id,a,b\n7,1,0\n3,0,1\n12,0,1\n");
    for labels in ["id,label\n3,1\n5,0\n12,1\n7,0\n", "label,ID\nyes,012\nno,7.0\nyes,3\n"] {
        folder.write("labels.csv", labels);
        assert_eq!(top_1(&folder, "--eval rows.csv --labels labels.csv"), 1.0);
    }
    let compare =
        |samples: &str| folder.quantize(&format!("compare model.mlir model.mlir --eval {samples} --labels labels.csv"));
    folder.write("labels.csv", "id,label\n3,1\n7,0\n13,1\n");
    compare("rows.csv").fails_with(&["labels.csv", "\"12\""]);
    folder.write("labels.csv", "id,label\n3,1\n7,0\n3,0\n");
    compare("rows.csv").fails_with(&["labels.csv:4", "twice"]);

    folder.write("labels.csv", "id,label\n1,1\n2,1\n0,0\n");
    for (number, row) in [[1.0f32, 0.0], [0.0, 1.0], [0.0, 1.0]].iter().enumerate() {
        folder.write_npy(&format!("files/{number}.npy"), &[1, 2], row);
    }
    assert_eq!(top_1(&folder, "--eval files --labels labels.csv"), 1.0);
    folder.write_npy("rows.npy", &[3, 2], &[1.0f32, 0.0, 0.0, 1.0, 0.0, 1.0]);
    compare("rows.npy").fails_with(&["labels.csv:4", "out of order"]);
}

/// A model with `count` classes that answers with the bright column of its image, and a folder for each
/// of `classes`: its name, and its image's bright column if it has an image.
fn with_class_folders(count: usize, classes: &[(&str, Option<usize>)]) -> Folder {
    let (folder, (mut graph, x)) = (Folder::new(), Graph::new(&[1, 5, count, 1]));
    let first_row = graph.op("slice", &[&x], &format!(" [0:1, 0:1, 0:{count}, 0:1]"), &[1, 1, count, 1]);
    let y = graph.op("reshape", &[&first_row], "", &[1, count]);
    folder.write("model.mlir", graph.finish(&y));
    for &(name, column) in classes {
        std::fs::create_dir_all(folder.path(&format!("images/{name}"))).unwrap();
        if let Some(column) = column {
            let image =
                image::GrayImage::from_fn(count as u32, 5, |x, _| image::Luma([u8::from(x as usize == column)]));
            image.save(folder.path(&format!("images/{name}/0.png"))).unwrap();
        }
    }
    folder
}

#[test]
fn class_folders_are_numbered_as_image_folder_numbers_them() {
    const IMAGES: &str = "--eval images --image-preprocess unit";
    let twelve = ["0", "1", "10", "11", "2", "3", "4", "5", "6", "7", "8", "9"];
    let twelve: Vec<_> = twelve.into_iter().zip((0..).map(Some)).collect();
    for (count, classes, note) in [
        (12, &twelve[..], "ImageFolder's order"),
        (3, &[("001", Some(0)), ("002", Some(1)), ("003", Some(2))], "001 = 0"),
        (3, &[("Zebra", Some(0)), ("ant", None), ("bee", Some(2))], "bee = 2"),
        (9, &[("2", Some(2)), ("8", Some(8))], "each folder's name is its class"),
    ] {
        let folder = with_class_folders(count, classes);
        assert_eq!(top_1(&folder, IMAGES), 1.0, "{classes:?}");
        assert!(folder.json("report.json")["notes"].to_string().contains(note), "{classes:?}");
    }
    let folder = with_class_folders(3, &[("dog", Some(1)), ("fox", Some(2))]);
    folder.quantize(&format!("compare model.mlir model.mlir {IMAGES} --max-drop 1")).fails_with(&["2 class names"]);
    std::fs::copy(folder.path("images/dog/0.png"), folder.path("images/cover.png")).unwrap();
    folder
        .quantize(&format!("compare model.mlir model.mlir {IMAGES}"))
        .succeeds()
        .says(&["cover.png lies in no class"]);
}
