// The operator's page. Processes report running totals; rates and history are worked out here.

/**
 * @typedef {object} HostReport
 * @property {string} host
 * @property {number} in_flight
 * @property {number} calls
 * @property {number} errors
 * @property {number} total_ms
 * @property {'closed' | 'open'} breaker
 * @property {number | null} paused_until
 * @property {boolean} jammed
 *
 * @typedef {{at: number, host: string, url: string, error: string, message: string}} Failure
 * @typedef {'concurrency' | 'unacknowledged' | 'fetching' | 'sockets' | 'requests' | 'calls' | 'saved' | 'failed' | 'hints'} Count
 * @typedef {Record<Count, number> & {
 *   id: string, role: 'worker' | 'gateway' | 'serve', version: string, started_at: number, reported_at: number,
 *   ready: boolean, hosts: HostReport[], failures: Failure[]
 * }} Report
 * @typedef {{now: number, backlog: {queued: number, parked: number} | null, processes: Report[]}} Snapshot
 *
 * @typedef {{calls: number, errors: number, ms: number}} HostRates each a second
 * @typedef {{requests: number, calls: number, hosts: Map<string, HostRates>}} Rates each a second
 * @typedef {{at: number, backlog?: number, fetching?: number, sockets?: number, saved?: number, rates?: Rates}} Sample
 * @typedef {(sample: Sample) => number | undefined} Measure
 */

const REFRESH_MS = 2000
const REQUEST_TIMEOUT_MS = 8000
const HISTORY_MS = 5 * 60_000
const SHORTEST_CHART_MS = 10_000
/** After this long a report no longer says what a process is doing now. */
const SILENT_MS = 10_000
/** A host's figures cover this long, since one report's worth of calls is too few to read. */
const RECENT_MS = 10_000
const SELECTION_MS = 10_000
const MOST_HOSTS = 50
const MOST_FAILURES = 25
const UNKNOWN = '–'

// History

/** @type {Map<string, {report: Report, rates: Rates | undefined}>} by process id */
let latest = new Map()
/** @type {Sample[]} */
let samples = []

/** @param {Snapshot} snapshot */
function remember(snapshot) {
  const { now, backlog, processes } = snapshot
  const live = liveReports(snapshot)
  latest = new Map(live.map((report) => [report.id, { report, rates: ratesOf(report) }]))

  /** @type {Sample} */
  const sample = { at: now }
  if (backlog) sample.backlog = backlog.queued + backlog.parked
  if (live.length) {
    sample.fetching = total(live, 'fetching')
    sample.sockets = total(live, 'sockets')
    sample.saved = total(processes, 'saved')
  }
  const rates = [...latest.values()].flatMap((entry) => entry.rates ?? [])
  if (rates.length) sample.rates = addRates(rates)
  samples = [...samples.filter(({ at }) => at < now && at >= now - HISTORY_MS), sample]
}

/** @param {Snapshot} snapshot */
const liveReports = ({ now, processes }) => processes.filter((report) => now - report.reported_at < SILENT_MS)

/** @param {Report} report @returns {Rates | undefined} */
function ratesOf(report) {
  const known = latest.get(report.id)
  if (!known || known.report.started_at !== report.started_at) return undefined
  const before = known.report
  const seconds = (report.reported_at - before.reported_at) / 1000
  if (seconds <= 0) return known.rates

  const hostsBefore = new Map(before.hosts.map((host) => [host.host, host]))
  /** @type {Map<string, HostRates>} */
  const hosts = new Map()
  for (const host of report.hosts) {
    const old = hostsBefore.get(host.host)
    // A total that fell belongs to an entry that was dropped and began again at 0.
    const continues = old && host.calls >= old.calls && host.errors >= old.errors && host.total_ms >= old.total_ms
    const rate = (/** @type {'calls' | 'errors' | 'total_ms'} */ name) => (host[name] - (continues ? old[name] : 0)) / seconds
    hosts.set(host.host, { calls: rate('calls'), errors: rate('errors'), ms: rate('total_ms') })
  }
  return { requests: (report.requests - before.requests) / seconds, calls: (report.calls - before.calls) / seconds, hosts }
}

/** @param {Rates[]} rates @returns {Rates} */
function addRates(rates) {
  /** @type {Map<string, HostRates>} */
  const hosts = new Map()
  for (const [name, parts] of groupBy(rates.flatMap((rate) => [...rate.hosts]), ([name]) => name)) {
    hosts.set(name, addHostRates(parts.map(([, part]) => part)))
  }
  return { requests: total(rates, 'requests'), calls: total(rates, 'calls'), hosts }
}

/** @param {HostRates[]} parts @returns {HostRates} */
const addHostRates = (parts) => ({ calls: total(parts, 'calls'), errors: total(parts, 'errors'), ms: total(parts, 'ms') })

/** @param {HostRates | undefined} rates */
const meanLatency = (rates) => (rates?.calls ? rates.ms / rates.calls : undefined)

/** @param {HostRates | undefined} rates */
const errorShare = (rates) => (rates?.calls ? Math.min(1, rates.errors / rates.calls) : undefined)

// Sections

/** @param {Snapshot} snapshot */
function showFleet(snapshot) {
  const { backlog, processes } = snapshot
  const live = liveReports(snapshot)
  const sum = (/** @type {Count} */ name) => count(total(processes, name))
  const [saved, calls] = [total(processes, 'saved'), total(processes, 'calls')]
  const backlogNote = backlog ? `${count(backlog.queued)} queued, ${count(backlog.parked)} parked` : 'not known'
  const savedNote = saved + calls ? `${percent(saved / (saved + calls))} fewer calls` : 'no calls yet'
  const held = `${count(total(live, 'unacknowledged'))} of ${count(total(workers(live), 'concurrency'))} held`
  byId('fleet').replaceChildren(
    tile('backlog', 'Backlog', (sample) => sample.backlog, count, backlogNote),
    tile('requests', 'Requests a second', (sample) => sample.rates?.requests, rate, `${sum('requests')} in all`),
    tile('calls', 'Calls a second', (sample) => sample.rates?.calls, rate, `${sum('calls')} in all`),
    tile('saved', 'Calls saved', (sample) => sample.saved, count, savedNote),
    tile('fetching', 'In flight', (sample) => sample.fetching, count, held),
    tile('sockets', 'Sockets', (sample) => sample.sockets, count, `on ${plural(gateways(live).length, 'gateway')}`),
  )
}

/**
 * @param {string} name @param {string} title @param {Measure} measure
 * @param {(value: number | undefined) => string} format @param {string} note
 */
function tile(name, title, measure, format, note) {
  const last = samples.at(-1)
  const node = element(
    'div',
    'tile',
    element('dt', '', title),
    element('dd', 'figure', format(last && measure(last))),
    element('dd', 'muted', note),
    element('dd', '', chart(title, measure, format)),
  )
  node.dataset.figure = name
  return node
}

/** @param {Snapshot} snapshot */
function showHosts(snapshot) {
  const reports = liveReports(snapshot).flatMap((report) => report.hosts)
  const hosts = [...groupBy(reports, (host) => host.host)].map(([name, parts]) => ({
    name,
    parts,
    troubles: troublesOf(parts, snapshot.now),
    calls: total(parts, 'calls'),
  }))
  hosts.sort((a, b) => Math.sign(b.troubles.length) - Math.sign(a.troubles.length) || b.calls - a.calls)
  const recent = samples.filter(({ at }) => at > snapshot.now - RECENT_MS).flatMap((sample) => sample.rates ?? [])

  const rows = hosts.slice(0, MOST_HOSTS).map(({ name, parts, troubles, calls }) => {
    const rates = addHostRates(recent.flatMap((sample) => sample.hosts.get(name) ?? []))
    const errors = errorShare(rates)
    const inFlight = total(parts, 'in_flight')
    const latencyChart = chart('Mean latency', (sample) => meanLatency(sample.rates?.hosts.get(name)), latency)
    const errorChart = chart('Errors', (sample) => errorShare(sample.rates?.hosts.get(name)), percent, 1)
    errorChart.classList.add(total(parts, 'errors') ? 'bad' : 'good')
    return row(
      cell(element('code', '', name)),
      cell(...(troubles.length ? troubles : [healthOf(errors, inFlight)])),
      numberCell(count(inFlight)),
      numberCell(count(calls)),
      numberCell(rate(recent.length ? rates.calls / recent.length : undefined)),
      numberCell(element('div', 'trend', latency(meanLatency(rates)), latencyChart)),
      numberCell(element('div', 'trend', percent(errors), errorChart)),
    )
  })
  byId('hosts').replaceChildren(...rows)
  const shown = hosts.length > MOST_HOSTS ? `${MOST_HOSTS} of ${count(hosts.length)}, troubled and busiest first; ` : ''
  byId('hosts-note').textContent = `${shown}over all workers; rates cover the last ${RECENT_MS / 1000} s`
}

/** @param {HostReport[]} parts one from each worker that knows the host @param {number} now */
function troublesOf(parts, now) {
  const open = parts.filter((part) => part.breaker === 'open').length
  const pause = Math.max(...parts.map((part) => part.paused_until ?? 0)) - now
  const troubles = []
  if (open) troubles.push(badge('bad', open < parts.length ? `Breaker open on ${open} of ${parts.length}` : 'Breaker open'))
  if (pause > 0) troubles.push(badge('warn', `Paused for ${span(Math.max(pause, 1000))}`))
  if (parts.some((part) => part.jammed)) troubles.push(badge('warn', 'Jammed'))
  return troubles
}

/** @param {number | undefined} errors the share of recent calls that failed, if any ended @param {number} inFlight */
function healthOf(errors, inFlight) {
  if (errors === undefined) return badge('plain', inFlight ? 'Waiting' : 'Quiet')
  return errors ? badge(errors < 0.5 ? 'warn' : 'bad', 'Errors') : badge('good', 'OK')
}

/** @param {Snapshot} snapshot */
function showProcesses({ now, processes }) {
  const sorted = [...processes].sort((a, b) => b.role.localeCompare(a.role) || a.id.localeCompare(b.id))
  const rows = sorted.map((report) => {
    const work = (/** @type {string} */ text) => numberCell(report.role === 'gateway' ? UNKNOWN : text)
    return row(
      cell(element('code', '', report.id)),
      cell(report.role),
      cell(stateOf(report, now)),
      cell(report.version),
      numberCell(span(report.reported_at - report.started_at)),
      work(`${count(report.unacknowledged)} / ${count(report.concurrency)}`),
      work(count(report.fetching)),
      work(count(report.requests)),
      work(count(report.failed)),
      numberCell(count(report.hints)),
      numberCell(report.role === 'worker' ? UNKNOWN : count(report.sockets)),
    )
  })
  byId('processes').replaceChildren(...rows)
  const kinds = `${plural(workers(processes).length, 'worker')}, ${plural(gateways(processes).length, 'gateway')}`
  byId('processes-note').textContent = processes.length ? kinds : ''
}

/** @param {Report} report @param {number} now */
function stateOf(report, now) {
  const silence = now - report.reported_at
  if (silence >= SILENT_MS) return badge('warn', `Silent for ${span(silence)}`)
  return report.ready ? badge('good', 'Ready') : badge('bad', 'Not ready')
}

/** @param {Report[]} reports */
const workers = (reports) => reports.filter(({ role }) => role !== 'gateway')

/** @param {Report[]} reports */
const gateways = (reports) => reports.filter(({ role }) => role !== 'worker')

/** @param {Snapshot} snapshot */
function showFailures({ now, processes }) {
  const failures = processes.flatMap((report) => report.failures).sort((a, b) => b.at - a.at)
  // Grouped, so that one dead host does not push every other failure off the page.
  const groups = [...groupBy(failures, ({ url, error }) => `${error} ${url}`).values()]
  const rows = groups.slice(0, MOST_FAILURES).map((group) => {
    const [{ at, host, url, error, message }] = group
    const when = element('td', 'muted', `${span(now - at)} ago`)
    when.title = new Date(at).toLocaleString()
    const place = element('td', 'wrap', element('code', '', url || host))
    return row(when, cell(badge('bad', error)), place, element('td', 'wrap', message), numberCell(count(group.length)))
  })
  byId('failures').replaceChildren(...rows)
  byId('failures-note').textContent = failures.length ? 'newest first; query strings are left out' : ''
}

// Charts

const CHART = { width: 100, top: 2, bottom: 29 }

/**
 * Draws `measure` over the history, from zero up to `ceiling` or else its peak.
 * @param {string} title @param {Measure} measure @param {(value: number) => string} format @param {number} [ceiling]
 */
function chart(title, measure, format, ceiling) {
  const end = samples.at(-1)?.at ?? 0
  const width = Math.max(SHORTEST_CHART_MS, end - (samples[0]?.at ?? end))
  const peak = Math.max(0, ...samples.map((sample) => measure(sample) ?? 0))
  const x = (/** @type {number} */ at) => (CHART.width * (1 - (end - at) / width)).toFixed(1)
  const y = (/** @type {number} */ value) => (CHART.bottom - ((CHART.bottom - CHART.top) * value) / (ceiling ?? (peak || 1))).toFixed(1)

  let line = ''
  let area = ''
  for (const run of runsOf(measure)) {
    const points = run.map(({ at, value }) => `${x(at)},${y(value)}`).join(' ')
    // The empty segment gives a lone point a dot.
    line += `M${points}h0`
    area += `M${x(run[0].at)},${CHART.bottom} ${points}V${CHART.bottom}Z`
  }
  const label = line ? `${title}: peak ${format(peak)} in the last ${span(width)}` : `${title}: nothing yet`
  return svg(
    'svg',
    { class: 'chart', viewBox: `0 0 ${CHART.width} ${CHART.bottom + 1}`, preserveAspectRatio: 'none', role: 'img' },
    svg('title', {}, label),
    svg('path', { class: 'base', d: `M0,${CHART.bottom}H${CHART.width}` }),
    svg('path', { class: 'area', d: area }),
    svg('path', { class: 'line', d: line }),
  )
}

/** Splits the history where nothing was measured for long, so that no line is drawn through a gap. @param {Measure} measure */
function runsOf(measure) {
  /** @type {Group<{at: number, value: number}>[]} */
  const runs = []
  let previous = -Infinity
  for (const sample of samples) {
    const value = measure(sample)
    if (value === undefined) continue
    const point = { at: sample.at, value }
    if (sample.at - previous > SILENT_MS) runs.push([point])
    else runs.at(-1)?.push(point)
    previous = sample.at
  }
  return runs
}

// Figures as text

/** @param {(value: number) => string} format */
const orUnknown = (format) => (/** @type {number | undefined} */ value) => (value === undefined ? UNKNOWN : format(value))
const count = orUnknown((value) => Math.round(value).toLocaleString('en'))
const rate = orUnknown((value) => (value > 0 && value < 100 ? value.toFixed(1) : count(value)))
const percent = orUnknown((share) => (share > 0 && share < 0.01 ? '<1%' : `${Math.round(share * 100)}%`))
const latency = orUnknown((ms) => (ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`))

/** @param {number} number @param {string} noun */
const plural = (number, noun) => `${number} ${noun}${number === 1 ? '' : 's'}`

/** @param {number} ms */
function span(ms) {
  const seconds = Math.max(0, Math.round(ms / 1000))
  if (seconds < 120) return `${seconds} s`
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`
  return seconds < 172_800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86_400)} days`
}

// Collections and elements

/** @template T @typedef {[T, ...T[]]} Group */

/** @template T @param {T[]} items @param {(item: T) => string} keyOf */
function groupBy(items, keyOf) {
  /** @type {Map<string, Group<T>>} */
  const groups = new Map()
  for (const item of items) {
    const group = groups.get(keyOf(item))
    if (group) group.push(item)
    else groups.set(keyOf(item), [item])
  }
  return groups
}

/** @template {string} Name @param {Record<NoInfer<Name>, number>[]} items @param {Name} name */
const total = (items, name) => items.reduce((sum, item) => sum + item[name], 0)

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id))

/** @param {string} tag @param {string} className @param {(Node | string)[]} children */
function element(tag, className, ...children) {
  const node = document.createElement(tag)
  node.className = className
  node.append(...children)
  return node
}

/** @param {string} tag @param {Record<string, string>} attributes @param {(Node | string)[]} children */
function svg(tag, attributes, ...children) {
  const node = document.createElementNS('http://www.w3.org/2000/svg', tag)
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value)
  node.append(...children)
  return node
}

/** @param {Node[]} cells */
const row = (...cells) => element('tr', '', ...cells)

/** @param {(Node | string)[]} children */
const cell = (...children) => element('td', '', ...children)

/** @param {Node | string} child */
const numberCell = (child) => element('td', 'number', child)

/** @param {'plain' | 'good' | 'warn' | 'bad'} tone @param {string} text */
const badge = (tone, text) => element('span', `badge ${tone}`, text)

// Refreshing

/** @type {Date | undefined} */
let lastAnswered
let pressedAt = -Infinity

/** @returns {Promise<Snapshot>} */
async function getSnapshot() {
  // A relative URL would inherit a login typed into the address, which `fetch` refuses.
  const url = new URL('dashboard/data', location.origin + location.pathname)
  const response = await fetch(url, { cache: 'no-store', signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) }).catch(() => {
    throw new Error('The gateway does not answer.')
  })
  if (response.status === 401) throw new Error('The gateway refused the secret. Reload the page to log in again.')
  if (!response.ok) throw new Error(`The gateway answered with HTTP ${response.status}.`)
  return response.json()
}

/** @param {'live' | 'lost'} state @param {string} problem */
function showLink(state, problem) {
  const alert = byId('alert')
  // Rewriting the same text would have a screen reader repeat it.
  if (document.body.dataset.link === state && alert.textContent === problem) return
  document.body.dataset.link = state
  byId('link').textContent = state === 'live' ? 'Live' : 'Disconnected'
  alert.textContent = problem
  alert.hidden = !problem
}

/** Redrawing would undo the selection of someone who is copying a URL or an id. */
const isSelecting = () => getSelection()?.isCollapsed === false && performance.now() - pressedAt < SELECTION_MS
document.addEventListener('pointerdown', () => (pressedAt = performance.now()))

async function refresh() {
  try {
    const snapshot = await getSnapshot()
    remember(snapshot)
    if (!isSelecting()) for (const show of [showFleet, showHosts, showProcesses, showFailures]) show(snapshot)
    lastAnswered = new Date()
    showLink('live', '')
  } catch (error) {
    const age = lastAnswered ? ` The figures below are from ${lastAnswered.toLocaleTimeString()}.` : ''
    showLink('lost', `${/** @type {Error} */ (error).message}${age} Trying again every ${REFRESH_MS / 1000} s.`)
  }
}

// A hidden page asks for nothing, which lets the fleet stop reporting.
for (;;) {
  while (document.hidden) await new Promise((resolve) => document.addEventListener('visibilitychange', resolve, { once: true }))
  await Promise.all([refresh(), new Promise((resolve) => setTimeout(resolve, REFRESH_MS))])
}
