// What an ingredient works with: bad hosts, bad requests, and the healthy traffic beside them.
import { EventEmitter } from 'node:events'
import net from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { gate } from '../support/service.mjs'
import { times, until } from '../support/wait.mjs'
import { Calls } from './calls.mjs'
import { Hints } from './hints.mjs'
import { remote } from './remote.mjs'
import { head, listen } from './wire.mjs'

const [BATCH_REQUESTS, BATCH_BYTES] = [100, 1_000_000]
const NEIGHBOURS_PER_SECOND = 24
const RETRIED = [429, 502, 503, 504]

/** A bad service's side of one call. */
class Reply {
  constructor(socket, excuse, isLast) {
    Object.assign(this, { socket, excuse, isLast })
  }

  get isOpen() {
    return this.socket.writable
  }

  head(status, headers) {
    if (RETRIED.includes(status)) this.excuse()
    this.write(head(status, { ...headers, ...(this.isLast && { connection: 'close' }) }))
  }

  write(bytes) {
    if (this.isOpen) this.socket.write(bytes)
  }

  /** One chunk of a chunked body. An empty one ends it. */
  chunk(bytes) {
    this.socket.cork()
    for (const part of [`${bytes.length.toString(16)}\r\n`, bytes, '\r\n']) this.write(part)
    this.socket.uncork()
  }

  send(status, headers = {}, body = '') {
    this.head(status, { 'content-length': body.length, ...headers })
    this.write(body)
  }

  /** Hangs up, which accounts for one more call. */
  cut() {
    this.excuse()
    this.socket.end()
  }
}

function* batches(requests) {
  const size = Math.min(BATCH_REQUESTS, Math.floor(BATCH_BYTES / (JSON.stringify(requests[0] ?? '').length + 50)))
  for (let first = 0; first < requests.length; first += size) yield requests.slice(first, first + size)
}

export class Stage {
  /** Opens when the trouble is over, and every service then finishes what it holds. */
  calm = gate()
  isCalm = false
  calls = new Calls()
  /** The streams of healthy requests. */
  streams = []
  /** The channel of each bad request that was queued, and the count of those that the API refused as too many. */
  queued = []
  refused = 0
  /** Whatever else went wrong, as sentences. */
  faults = []
  #t
  #addresses = 0
  #channels = 0
  #passed = new EventEmitter()

  constructor(t, troubles) {
    this.#t = t
    /** How many ingredients share the stage. */
    this.troubles = troubles
    this.ownServices = remote(t, 'healthy-services.mjs')
    this.sharedServices = remote(t, 'healthy-services.mjs', ({ call, address }, socket) => this.#passed.emit(address, call, socket))
  }

  async deploy(backend, env) {
    this.storeMiB = backend.storeMiB
    this.site = await backend.deploy(this.#t, env)
    this.hints = new Hints(this.#t, this.site)
  }

  async endTrouble() {
    this.isCalm = true
    this.calm.open()
    await this.sharedServices('calm')
  }

  /** Waits `seconds`, or until the trouble is over. */
  async pause(seconds) {
    if (!this.isCalm) await Promise.race([sleep(seconds * 1000, undefined, { ref: false }), this.calm])
  }

  #address() {
    const number = this.#addresses++
    return `127.13.${Math.floor(number / 250)}.${(number % 250) + 1}`
  }

  /** Origins that get only healthy calls. */
  healthyHosts(count) {
    return Promise.all(times(count, () => this.ownServices('listen', this.#address())))
  }

  /** Origins on which `handler(reply, call)` takes the bad calls. The first `shared` of them answer healthy calls too. */
  badHosts(count, handler, shared = 0) {
    const serve = (call, socket, isLast) => {
      this.calls.note(call)
      if (socket) handler(new Reply(socket, () => this.calls.excuse(call), isLast), call)
    }
    const open = async (index) => {
      const address = this.#address()
      if (index < shared) {
        // A passed socket cannot go back, so its answer closes it.
        this.#passed.on(address, (call, socket) => serve(call, socket?.on('error', () => {}).unref().resume(), true))
        return this.sharedServices('listen', address)
      }
      const { origin, stop } = await listen(address, serve)
      this.#t.after(stop)
      return origin
    }
    return Promise.all(times(count, open))
  }

  /** Adds healthy requests to shared hosts, by default from three other callers. `users: 0` is the caller with no authorization. */
  neighbours(name, origins, options) {
    this.streams.push({ name, origins, perSecond: NEIGHBOURS_PER_SECOND / Math.ceil(this.troubles / 2), users: 3, ...options })
  }

  /** Queues requests as an app does, and resolves to those that are owed a hint, each with its `channel`. */
  async ask(requests) {
    const queued = []
    for (const batch of batches(requests.map((request) => ({ ...request, channel: `cache-storm-${this.#channels++}` })))) {
      queued.push(...(await this.#publish(batch)))
    }
    this.queued.push(...queued.map(({ channel }) => channel))
    return queued
  }

  async #publish(batch) {
    if (this.site.broker) return this.site.publish(batch).then(() => batch)
    const { status, json } = await this.site.api('/v1/fetch', batch)
    if (status === 200 || status === 202) return batch.filter((_, index) => json[index].state === 'pending')
    if (status !== 503) throw new Error(`POST /v1/fetch gave ${status} ${JSON.stringify(json)}`)
    this.refused += batch.length
    return []
  }

  /** Fetches requests into the store, before the trouble. */
  async fill(requests) {
    const channels = (await this.ask(requests)).map(({ channel }) => channel)
    await this.hints.watch(channels)
    await until('records to be stored', () => channels.every((channel) => this.hints.heard.has(channel)), 60)
  }

  /** Sends the head of a POST /v1/fetch and `body`, and reads nothing. The socket closes when the trouble is over. */
  postAndStall(body, length = body.length) {
    const socket = net.connect(this.site.gateways[0].port, '127.0.0.1').on('error', () => {}).pause()
    const headers = `host: 127.0.0.1\r\nauthorization: Bearer ${this.site.secret}\r\ncontent-type: application/json\r\ncontent-length: ${length}`
    socket.write(`POST /v1/fetch HTTP/1.1\r\n${headers}\r\n\r\n`)
    socket.write(body)
    this.calm.then(() => socket.destroy())
  }
}
