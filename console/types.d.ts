// What the server in src/api answers, and what a page is. Times are milliseconds since 1970, and shares are thousandths.

export type Query = Record<string, string | number | null | undefined>;
export type Unavailable = { unavailable: string };
export type Key = { kind: string; namespace?: string; name: string };
export type Stamp = { revision: number; time: number; author: string; role: string };
export type Usage = { name: string; used: string; offered: string; share: number };
export type Paged = { total: number; pageRows: number };

export interface Page {
  section: string;
  title: string;
  element: HTMLElement;
  /** The part that an error replaces. */
  content: HTMLElement;
  needsNoLeader?: boolean;
  refresh(signal: AbortSignal, now: number): Promise<void>;
}

export interface Status {
  cell: string;
  role: string;
  oldest: number;
  newest: number;
  oldestTime: number;
  at: number | null;
  time: number;
}

/** After the fullness come pairs: an index into `authors`, and that author's share. */
export type Tile = [name: string, state: string, fullness: number, ...pairs: number[]];

export interface CellAnswer {
  nodes: Tile[];
  authors: { author: string; role: string; pods: number }[];
  resources: Usage[];
  waiting: number;
  queues: { pod: Key; alike: number; since: number }[];
  isPartial: boolean;
}

export interface Row extends Stamp {
  verdict: string;
  summary: string;
  contest?: { group: number; winner: Stamp };
}

export interface Refusal {
  rule: string;
  message: string;
  shortfall?: { resource: string; needed: string; free: string };
  winner?: { revision: number };
}

export interface Step {
  group: number;
  refusal: Refusal | null;
  action: string;
  object: Key | null;
  node: string | null;
  stop: { reason: string; beneficiary: Key | null } | null;
  scores: string | null;
  edits: { field: string; before: string | null; after: string | null }[];
  moreEdits: number;
}

export interface Detail extends Row, Paged {
  plannedOn: number | null;
  roundSeconds: number | null;
  groups: number;
  refused: number;
  steps: Step[];
}

export interface Activity {
  commits: number;
  conflicts: number;
  placements: number;
  conflictFraction: number;
  busyness: number;
  waitSeconds: number | null;
}

export interface Stats {
  since: number;
  until: number;
  stepSeconds: number;
  schedulers: { name: string; total: Activity; steps: [number, Activity][]; lostTo: [string, number][] }[];
  byNode: [string, number][];
  byRule: [string, number][];
}

export type Standing = { name: string; state: string; instances: number; waiting: number; problems: string[] };
export type Story = { key: Key; headline: string; isWaiting: boolean; facts: [string, string[]][]; standsFor: number };

type Listed = { key: Key; created: number };
type NodeRow = Listed & { state: string; status: string; resources: Usage[]; taints: string[] };
type WorkloadRow = Listed & { progress: string; waiting: number; placed: number };

interface PodRow extends Listed {
  state: string;
  status: string;
  restarts: number;
  requests: string;
  scheduler: string;
  node: string | null;
  placed: Stamp | null;
}

interface Member {
  id: number;
  address: string;
  isLeader: boolean;
  isVoter: boolean;
  revision: number | null;
  problem: string | null;
}

interface ObjectAnswer {
  object: {
    uid: string;
    labels: [string, string][];
    annotations: [string, string][];
    owner: Key | null;
    created: Stamp;
    edited: Stamp;
    manifest: string;
  } | null;
  pod?: PodRow;
  node?: NodeRow;
  summary?: string;
  logs?: { containers: string[] } | Unavailable;
  why: Story[];
  isPartial: boolean;
}

export interface Answers {
  status: Status;
  cell: CellAnswer;
  transactions: { rows: Row[]; hasMore: boolean; through: number };
  transaction: Detail;
  conflict: { loser: Detail; winner: Detail | Unavailable };
  schedulers: { stats: Stats | Unavailable; standings: Standing[] | Unavailable };
  pods: Paged & { rows: PodRow[]; states: [string, number][] };
  nodes: Paged & { rows: NodeRow[]; states: [string, number][] };
  workloads: Paged & { rows: WorkloadRow[] };
  object: ObjectAnswer;
  logs: { text: string; isCut: boolean } | Unavailable;
  members: { members: Member[] };
}
