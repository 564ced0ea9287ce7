// The shapes of the worker's replies, as far as the console reads them. Only the type checker loads this.

/**
 * @typedef {object} Problem
 * @property {string} code
 * @property {string} detail
 * @property {string} [function]
 * @property {number} [line]
 * @property {number} [exit_code]
 * @property {string} [stderr]
 * @property {string} [trace]
 */

/** @typedef {{name: string, shape: string}} Port */
/** @typedef {{inputs: Port[], outputs: Port[]}} Ports */
/** @typedef {{text?: string, base64?: string}} Data */
/** @typedef {Data & {name: string, key: number}} Item */

/**
 * @typedef {object} FunctionView
 * @property {string} name
 * @property {string | null} app
 * @property {string[]} inputs
 * @property {string[]} outputs
 * @property {string} memory
 * @property {string} timeout
 * @property {string[]} args
 * @property {string[]} calls
 * @property {string | null} runtime
 * @property {boolean} memoize
 * @property {boolean} deterministic
 * @property {string | null} record
 * @property {string | null} backend
 * @property {string | null} note
 * @property {number} size
 */

/**
 * @typedef {object} CompositionView
 * @property {string} name
 * @property {string | null} app
 * @property {Port[]} inputs
 * @property {Port[]} outputs
 * @property {string[]} calls
 * @property {string} text
 * @property {boolean} memoize
 * @property {Record<string, string>} settings
 */

/**
 * @typedef {object} GraphNode
 * @property {string} kind
 * @property {string} label
 * @property {string[]} within
 * @property {number | null} line
 * @property {string[]} [calls]
 */

/** @typedef {{from: number, to: number, label: string | null, after: boolean}} GraphEdge */
/** @typedef {{nodes: GraphNode[], edges: GraphEdge[]}} Graph */

/**
 * @typedef {object} Summary
 * @property {string} id
 * @property {string} trace_id
 * @property {string} name
 * @property {string | null} run
 * @property {string} state
 * @property {string | null} wakes
 * @property {string} started
 * @property {number} seconds
 * @property {Problem | null} error
 * @property {boolean} has_timeline
 * @property {number} call_count
 */

/**
 * @typedef {object} Call
 * @property {string} function
 * @property {string | null} composition
 * @property {number | null} line
 * @property {"compute" | "io" | "cached"} kind
 * @property {string | null} backend
 * @property {string | null} worker
 * @property {number} ready
 * @property {number} start
 * @property {number} end
 * @property {number} bytes_in
 * @property {number} bytes_out
 * @property {string | null} stderr
 * @property {string | null} error
 * @property {string[]} asked
 * @property {number | null} parent
 * @property {[number, number][]} waits
 * @property {boolean} is_unfinished
 */

/** @typedef {Summary & {calls: Call[]}} Trace */

/**
 * @typedef {object} DurableRun
 * @property {string} id
 * @property {string} name
 * @property {string} state
 * @property {string} [trigger]
 * @property {string} created
 * @property {string} [ended]
 * @property {number} steps
 * @property {string[]} [awaiting]
 * @property {string} [wakes]
 * @property {number} [retries]
 * @property {Problem} [error]
 * @property {Record<string, Item[]>} [outputs]
 */

/**
 * @typedef {object} WorkerView
 * @property {string} id
 * @property {string} name
 * @property {string} state
 * @property {string[]} backends
 * @property {number} engines
 * @property {number} busy
 * @property {number} wait_seconds
 * @property {number} runs
 */

/** @typedef {{time: string, function: string, trace: string | null, text: string}} Line */

/**
 * @typedef {object} LogPage
 * @property {Line[]} lines
 * @property {string} next
 * @property {boolean} has_more
 * @property {string | null} older
 * @property {string[]} silent
 */

/**
 * @typedef {object} Route
 * @property {string} path
 * @property {string[]} [methods]
 * @property {string} [host]
 * @property {string} [to]
 * @property {boolean} public
 * @property {boolean} [async]
 * @property {string[]} [cors]
 * @property {string} [rate_limit]
 * @property {string} [client_rate_limit]
 */

/** @typedef {{name: string, functions: string[], compositions: string[], routes?: Route[]}} App */

/**
 * @typedef {object} Version
 * @property {number} version
 * @property {string | null} deployed
 * @property {number | null} restores
 * @property {string[]} changed
 * @property {boolean} has_changed_routes
 */

/**
 * @template T
 * @typedef {{items: T[], next: string | null}} Page
 */

/** @typedef {{name: string, length: number, runs: number}} Queue */
/** @typedef {{name: string, first: number, tail: number}} Book */
/** @typedef {Data & {position: number, time: string}} Stored */
/** @typedef {Stored & {tags: string[]}} BookRecord */
/** @typedef {Stored & {deliveries: number, due: string | null, has_run: boolean}} Message */

export {};
