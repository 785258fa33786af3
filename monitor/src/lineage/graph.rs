//! Draws the flow from left to right, as SVG.

use std::collections::BTreeMap;

use super::{Lineage, Reader};
use crate::page::escape;

/// More cannot be told apart. The tables have them all.
const MAX_EDGES: usize = 300;
const WIDTH: usize = 220;
const HEIGHT: usize = 48;
const GAP: (usize, usize) = (90, 22);
const LANE: usize = 12;
const MAX_LABEL: usize = 27;
const MAX_DETAIL: usize = 31;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Node<'a> {
    Topic(&'a str),
    Workload(&'a Reader),
}

/// From, to, and its style.
type Edge<'a> = (Node<'a>, Node<'a>, &'static str);

impl Lineage {
    fn edges(&self) -> Vec<Edge<'_>> {
        let mut edges = Vec::new();
        for ((reader, topic), used) in &self.uses {
            let (workload, topic, records) =
                (Node::Workload(reader), Node::Topic(topic), used.records);
            edges.extend((records.written > 0).then_some((workload, topic, "writes")));
            let reads = [
                (records.decrypted > 0, "decrypts"),
                (records.read > 0, "reads"),
                (used.refused || records.withheld > 0, "refused"),
            ];
            edges.extend(
                reads
                    .iter()
                    .find(|it| it.0)
                    .map(|it| (topic, workload, it.1)),
            );
        }
        edges
    }

    pub(super) fn graph(&self) -> String {
        let mut edges = self.edges();
        let note = match edges.len() {
            0 => return "<p>No audit events, so no flow can be drawn.</p>".into(),
            1..=MAX_EDGES => String::new(),
            all => format!("<p>The first {MAX_EDGES} of {all} flows.</p>"),
        };
        edges.truncate(MAX_EDGES);
        let places = lay_out(&edges);
        let mut height = places.values().map(|it| it.1).max().unwrap_or(0) + HEIGHT + GAP.1;
        let mut svg = String::new();
        for (from, to, style) in &edges {
            let ((x1, y1), (x2, y2)) = (places[from], places[to]);
            let (x1, y1, y2) = (x1 + WIDTH, y1 + HEIGHT / 2, y2 + HEIGHT / 2);
            let (out, back) = (x1 + LANE, x2 - GAP.1);
            let course = if x2 == x1 + GAP.0 {
                let middle = x1 + GAP.0 / 2;
                format!("C{middle} {y1} {middle} {y2} {x2} {y2}")
            } else {
                // Behind a box it would seem to start there, so it has a lane below them all.
                height += LANE;
                format!("H{out}V{}H{back}V{y2}H{x2}", height - GAP.1)
            };
            svg += &format!(r#"<path class="{style}" d="M{x1} {y1}{course}"/>"#);
        }
        svg.extend(places.iter().map(|(node, place)| self.draw(*node, *place)));
        let width = places.values().map(|it| it.0).max().unwrap_or(0) + WIDTH + GAP.0 / 2;

        format!(
            r#"{note}<svg width="{width}" height="{height}" role="img" aria-label="Flow between topics and workloads"><marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="9" markerHeight="9" markerUnits="userSpaceOnUse" orient="auto"><polygon points="0 0 8 4 0 8"/></marker>{svg}</svg>"#
        )
    }

    /// A topic's style, and its second line.
    fn describe(&self, topic: &str) -> (&'static str, String) {
        let all = self.fields_of(topic).count();
        let fields = self.fields_of(topic);
        let clear = fields.filter(|(_, it)| it.plaintext_sightings > 0).count();
        let fields = self.fields_of(topic);
        let written = fields.filter(|(_, it)| it.protected_writes > 0).count();
        match (all, clear, self.may_have_unread(topic)) {
            (0, _, false) => ("topic", "no PII reported".into()),
            (0, _, true) => ("topic unverified", "some records unread".into()),
            (_, 0, false) if written == 0 => ("topic", format!("PII: {all}, no writes seen")),
            (_, 0, false) => (
                "topic protected-on-write",
                format!("PII: {all}, {written} protected on write"),
            ),
            (_, 0, true) => ("topic unverified", format!("PII: {all}, some unread")),
            (_, _, false) => ("topic plaintext", format!("PII: {all}, {clear} in clear")),
            (_, _, true) => (
                "topic plaintext",
                format!("PII: {all}, {clear} in clear, unread"),
            ),
        }
    }

    fn draw(&self, node: Node, (x, y): (usize, usize)) -> String {
        let (style, name, detail) = match node {
            Node::Workload(reader) => (
                "workload",
                reader.workload.as_str(),
                reader
                    .purpose
                    .as_ref()
                    .map_or("no purpose declared".into(), |it| format!("purpose: {it}")),
            ),
            Node::Topic(topic) => {
                let (style, detail) = self.describe(topic);
                (style, topic, detail)
            }
        };
        let fit = |text: &str, room| match text.char_indices().nth(room) {
            Some((end, _)) => escape(&text[..end]) + "…",
            None => escape(text),
        };
        format!(
            r#"<g class="{style}" transform="translate({x} {y})"><title>{}</title><rect width="{WIDTH}" height="{HEIGHT}"/><text x="12" y="20">{}</text><text class="detail" x="12" y="38">{}</text></g>"#,
            escape(name),
            fit(name, MAX_LABEL),
            fit(&detail, MAX_DETAIL)
        )
    }
}

/// Each node stands to the right of all that feed it, but for the edge that closes a cycle.
fn lay_out<'a>(edges: &[Edge<'a>]) -> BTreeMap<Node<'a>, (usize, usize)> {
    let mut columns = BTreeMap::new();
    for node in edges.iter().flat_map(|edge| [edge.0, edge.1]) {
        find_column(node, edges, &mut columns);
    }
    let mut heights = BTreeMap::<usize, usize>::new();
    let place = |(node, column): (_, Option<usize>)| {
        let column = column.unwrap_or_default();
        let row = heights.entry(column).or_default();
        *row += 1;
        let y = 2 + (*row - 1) * (HEIGHT + GAP.1);
        (node, (GAP.1 + column * (WIDTH + GAP.0), y))
    };
    columns.into_iter().map(place).collect()
}

/// `None` for a node whose column is still being worked out.
fn find_column<'a>(
    node: Node<'a>,
    edges: &[Edge<'a>],
    columns: &mut BTreeMap<Node<'a>, Option<usize>>,
) -> Option<usize> {
    if let Some(&known) = columns.get(&node) {
        return known;
    }
    columns.insert(node, None);
    let feeding = edges.iter().filter(|edge| edge.1 == node);
    let last = feeding
        .filter_map(|edge| find_column(edge.0, edges, columns))
        .max();
    let column = Some(last.map_or(0, |last| last + 1));
    columns.insert(node, column);
    column
}
