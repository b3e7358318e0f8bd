//! Reads the labels that `--labels` names, and joins them to the samples by file name or by id.

use std::collections::{HashMap, HashSet};

use super::{Labels, class_of, is_label_name};
use crate::data::files::{FileKind, kind_of, natural_key, stem_of};
use crate::data::numbers::is_number;
use crate::data::open_arrays;
use crate::data::readers::Source;
use crate::data::table::{Content, Table};
use crate::error::{Result, bail, error};
use crate::flag::LABELS;
use crate::options::InputFile;
use crate::wording::list;

/// `place` is a file, a folder with class subfolders, or the name of a column or key of the samples.
pub fn read(labels: &InputFile, source: &Source) -> Result<Labels> {
    let Some(place) = labels.on_disk() else { return from_arrays(labels) };
    if place.is_dir() {
        let files = source.files.iter().map(|(file, items)| (file.as_path(), *items));
        let labels = Labels::from_subfolders(place, files)?;
        return labels.ok_or_else(|| error!("the samples do not lie in class subfolders of this folder"));
    }
    if !place.exists() {
        let labels = source.reader.labels(Some(&place.to_string_lossy()))?;
        return labels.ok_or_else(|| error!("{LABELS} names no file, and no column or key of the samples"));
    }
    if kind_of(place) == Some(FileKind::Arrays) {
        return from_arrays(labels);
    }
    from_table(&Table::read(place, Content::Labels)?, source)
}

fn from_arrays(file: &InputFile) -> Result<Labels> {
    let arrays = open_arrays(file)?;
    let Some(array) = arrays.iter().find(|array| arrays.len() == 1 || is_label_name(&array.name)) else {
        bail!("none of these arrays is called `labels`: {}", list(arrays.iter().map(|array| &array.name)));
    };
    let rows = array.shape.first().copied().unwrap_or(1);
    Labels::rows_in(&array.read()?, rows).map(Labels::new)
}

fn from_table(table: &Table, source: &Source) -> Result<Labels> {
    if table.rows.is_empty() {
        bail!("the file holds no labels");
    }
    let file_column = column_of_file_names(table, source);
    let candidates: Vec<_> =
        (0..table.columns.len()).filter(|&column| Some(column) != file_column && !table.is_index(column)).collect();
    let is_bare = !table.has_header && file_column.is_none();
    let column = match (table.label_column(), &candidates[..]) {
        (Some(column), _) | (None, &[column]) => column,
        // All labels on one line, or one line of labels for each sample.
        _ if is_bare && (table.rows.len() == 1 || candidates.len() > 2) => return from_all_cells(table),
        _ => return Err(error!("cannot tell which column holds the labels").help("head it `label`")),
    };
    let mut labels = Labels::from_columns(&[(table, column)])?;

    let order = match (file_column, id_column(table, column)) {
        (Some(files), _) => Some(order_by_file(table, files, source)?),
        (None, Some(ids)) => order_by_id(table, ids, source, &mut labels.note)?,
        (None, None) => None,
    };
    if let Some(order) = order {
        labels.rows = order.into_iter().map(|row| labels.rows[row].clone()).collect();
    }
    Ok(labels)
}

fn from_all_cells(table: &Table) -> Result<Labels> {
    let mut rows = Vec::new();
    for row in &table.rows {
        let classes = (0..table.columns.len()).map(|column| class_of(table.number(row, column)?));
        rows.push(classes.collect::<Result<_>>()?);
    }
    Ok(Labels::new(rows))
}

fn column_of_file_names(table: &Table, source: &Source) -> Option<usize> {
    let stems: HashSet<_> = source.files.iter().map(|(file, _)| stem_of(file)).collect();
    let names_file = |cell: &String| kind_of(cell.as_ref()).is_some() || !is_number(cell) && stems.contains(cell);
    table.rows[0].cells.iter().position(names_file)
}

/// The column that says which sample a row is about: an id, or else the only column beside the labels.
fn id_column(table: &Table, label_column: usize) -> Option<usize> {
    let others = || (0..table.columns.len()).filter(|&column| column != label_column);
    let named = others().find(|&column| table.is_index(column) && !table.is_unnamed(column));
    let only = others().next().filter(|_| table.columns.len() == 2);
    named.or_else(|| others().find(|&column| table.is_index(column))).or(only)
}

/// For each item of the samples, the row of `table` that names its file.
fn order_by_file(table: &Table, column: usize, source: &Source) -> Result<Vec<usize>> {
    let names = table.cells(column).map(|name| name.replace('\\', "/").trim_start_matches("./").to_owned());
    let row_of: HashMap<_, _> = names.zip(0..).collect();
    let mut order = Vec::new();
    for (file, items) in &source.files {
        let (path, stem) = (file.to_string_lossy().replace('\\', "/"), stem_of(file));
        let mut names = vec![path.as_str()];
        names.extend(path.match_indices('/').map(|(slash, _)| &path[slash + 1..]));
        names.push(&stem);
        let Some(&row) = names.into_iter().find_map(|name| row_of.get(name)) else {
            bail!("no row gives the label of {}", file.display());
        };
        order.extend(std::iter::repeat_n(row, *items));
    }
    Ok(order)
}

/// Spreadsheets and pandas write the id 7 as `007` or `7.0` too.
fn plain_id(cell: &str) -> String {
    let whole = cell.strip_suffix(".0").unwrap_or(cell);
    whole.parse::<u128>().map_or_else(|_| cell.to_owned(), |number| number.to_string())
}

/// For each item of the samples, the row of `table` that has its id. `None` keeps the rows' own order.
fn order_by_id(table: &Table, column: usize, source: &Source, note: &mut Option<String>) -> Result<Option<Vec<usize>>> {
    let ids: Vec<_> = table.cells(column).map(plain_id).collect();
    let Some(wanted) = sample_ids(table, column, &ids, source) else {
        *note = check_order_without_ids(table, &ids)?;
        return Ok(None);
    };
    if wanted == ids {
        return Ok(None);
    }
    let mut row_of = HashMap::new();
    for (position, (id, row)) in ids.iter().zip(&table.rows).enumerate() {
        if row_of.insert(id, position).is_some() {
            return Err(table.error(row, format!("the id {id:?} appears twice")).help("give each id one label"));
        }
    }
    let row_for = |id| row_of.get(id).copied().ok_or_else(|| error!("no row gives the label of the sample {id:?}"));
    wanted.iter().map(row_for).collect::<Result<_>>().map(Some)
}

/// The id of each item: from the samples' own column, or from the names of their files.
fn sample_ids(labels: &Table, column: usize, label_ids: &[String], source: &Source) -> Option<Vec<String>> {
    let tables = source.reader.tables();
    if tables.is_empty() {
        let known: HashSet<_> = label_ids.iter().collect();
        let stems: Vec<_> = source.files.iter().map(|(file, _)| plain_id(&stem_of(file))).collect();
        let is_one_file_each = source.files.iter().all(|&(_, items)| items == 1);
        return (is_one_file_each && stems.iter().all(|stem| known.contains(stem))).then_some(stems);
    }
    let mut ids = Vec::new();
    for table in tables {
        let is_same = |&id_column: &usize| {
            table.columns[id_column].eq_ignore_ascii_case(&labels.columns[column])
                || table.is_unnamed(id_column) && labels.is_unnamed(column)
        };
        let is_alike = |&id_column: &usize| {
            table.is_index(id_column)
                && labels.is_index(column)
                && !table.is_unnamed(id_column)
                && !labels.is_unnamed(column)
        };
        let columns = 0..table.columns.len();
        let id_column = columns.clone().find(is_same).or_else(|| columns.clone().find(is_alike))?;
        ids.extend(table.cells(id_column).map(plain_id));
    }
    Some(ids)
}

/// Without ids among the samples only the order can count. Gives a note if the ids cast doubt on it.
fn check_order_without_ids(table: &Table, ids: &[String]) -> Result<Option<String>> {
    let Some(before) = ids.windows(2).position(|pair| natural_key(&pair[0]) > natural_key(&pair[1])) else {
        return Ok(None);
    };
    let row = &table.rows[before + 1];
    let numbers: HashSet<usize> = ids.iter().filter_map(|id| id.parse().ok()).collect();
    // Shuffled row numbers may point at the samples, or be left over from a table that was shuffled whole.
    if (1..ids.len()).all(|number| numbers.contains(&number)) && numbers.len() == ids.len() {
        return Err(table
            .error(row, "the ids are out of order here, and the samples have no ids to join them by")
            .help("sort the rows by id; or, if they are in the samples' order already, remove the ids"));
    }
    Ok(Some(format!(
        "the ids in {} are out of order from line {}, and the samples have none, so the labels count in their own order",
        table.path.display(),
        row.line
    )))
}
