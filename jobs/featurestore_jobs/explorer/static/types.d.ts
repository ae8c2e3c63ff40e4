// The shapes of the server's answers, as answers.py gives them.

interface Overview {
  name: string;
  version: string;
  rows: number;
  things: string;
  model: string | null;
  outcome: { name: string; graded: boolean; mean: number } | null;
  columns: string[];
  labels: string[];
  concepts: [string, string[]][] | null;
  has_matrix: boolean;
  unsavable: string | null;
  notices: string[];
}

interface Card {
  id: string;
  label: string | null;
  prediction: string | null;
  confidence: number | null;
  correct: boolean | null;
  performance: number | null;
  remark: string | null;
}

interface Finding {
  kind: string;
  size: number;
  performance: number;
  rest: number;
  gap: number;
  cautious: number;
  low: number;
  high: number;
  share: number | null;
  also: string[];
  inside: string | null;
  often_taken_for: string | null;
  drawn: number | null;
}

interface ShownFinding {
  title: string;
  finding: Finding;
  cards: Card[];
}

interface Why {
  prediction: string;
  classes: { name: string; share: number }[];
  concepts: { name: string; concept: string; similarity: number }[];
}

interface Detail {
  card: Card;
  place: number | null;
  total: number;
  previous: string | null;
  next: string | null;
  picture: string | null;
  masks: Record<string, string>;
  columns: Record<string, string | number | boolean | null>;
  stored_label: string | null;
  predicted_label: string | null;
  why: Why | null;
}

type Difference = Record<"before" | "after" | "change" | "low" | "high", number | null>;
type Point = [number, number];
type Edit = [name: string, place: number, text: string];

interface Answers {
  overview: Overview;
  findings: {
    basis: string;
    units: number;
    too_few_units: boolean;
    sink: { prediction: string; share: number } | null;
    notices: string[];
    findings: ShownFinding[];
  };
  beside: Card[];
  summary: {
    rows: number;
    performance: number | null;
    rest: number | null;
    tested: boolean;
    command: { lines: string[]; note: string };
  };
  rows: { total: number; size: number; cards: Card[] };
  facet: { values: { name: string; where: string[]; rows: number; performance: number | null }[]; more: number };
  matrix: {
    labels: string[];
    predictions: string[];
    cells: { rows: number; right: boolean; where: string[] }[][];
    unshown: number;
  };
  map: { rows: number; dots: Point[]; others: Point[]; colours: number[]; names: string[]; ordered: boolean };
  image: Detail;
  neighbours: Card[];
  comparison: { metrics: Record<string, Difference>; flipped: number; fixed: number; broken: number };
  decisions: { id: string; label: string; fits: boolean }[];
}

interface Actions {
  pictures: Record<string, string>;
  decide: object;
  discard: object;
  save: { name: string; version: string; changed: number; notices: string[] };
}
