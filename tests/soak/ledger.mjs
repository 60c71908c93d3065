// What was asked, what happened to it, and which faults were under way.
import { answerTo } from './web.mjs'

/**
 * An entry is `{ request, sentAt }` and, as they happen:
 *
 * - `confirmed`: the queue took it. `publishes` counts the tries. `answeredAtOnce`: the HTTP API had its record, so no hint is owed.
 * - `hintedAt`: its first hint was heard. `found`: its record was there at that time.
 * - `wiped`: before that hint was read, its record was seen in a memcached that was then restarted.
 * - `stranded`: before that hint was read, its record was seen, and a worker was killed while its hints were down.
 * - `wrong`: some record or poll had another status or body than its URL's.
 * - `hasPage`: a socket waits for it. `pageHeard`: that socket was hinted. `pageAnswered`: a gateway gave its answer.
 */
export class Ledger {
  /** By channel. */
  entries = new Map()
  /** The entries whose first hint has not been checked. */
  open = new Set()
  hints = 0
  calls = 0
  /** Calls for a URL that had been called, and those with no fault since the call before. */
  repeats = 0
  needlessRepeats = []
  /** `{ name, from, to, deafensGateways }`, where `to` is when every process was ready again. */
  faults = []
  #lastCalls = new Map()

  get urlsCalled() {
    return this.#lastCalls.size
  }

  add(request) {
    const entry = { request, sentAt: Date.now(), publishes: 0 }
    this.entries.set(request.channel, entry)
    this.open.add(entry)
    return entry
  }

  noteCall(url) {
    const [before, now] = [this.#lastCalls.get(url), Date.now()]
    this.calls++
    this.#lastCalls.set(url, now)
    if (before === undefined) return
    this.repeats++
    if (this.faultsBetween(before, now).length === 0) this.needlessRepeats.push(url)
  }

  /** Compares a record, or a gateway's answer, with what the service gives for the entry's URL. */
  noteAnswer(entry, { status, body, error }) {
    const right = answerTo(entry.request.url)
    if (status !== right.status || body !== right.body) entry.wrong = { status, error, body: body.slice(0, 40) }
  }

  noteAnsweredAtOnce(entry, record) {
    entry.answeredAtOnce = true
    this.noteAnswer(entry, record)
    if (!entry.hintedAt) this.open.delete(entry)
  }

  faultsBetween(from, to) {
    return this.faults.filter((fault) => fault.from <= to && from <= (fault.to ?? Infinity))
  }

  /** A gateway misses what is published while it has no link to the bus. */
  pageMayMiss({ sentAt, hintedAt }) {
    return hintedAt === undefined || this.faultsBetween(sentAt, hintedAt).some((fault) => fault.deafensGateways)
  }

  where(test) {
    return [...this.entries.values()].filter(test)
  }
}
