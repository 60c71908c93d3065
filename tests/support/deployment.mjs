// Sidefetch and the servers around it, for the length of one test.
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import fs from 'node:fs'
import { launch, sidefetch } from './binary.mjs'
import { Broker } from './broker.mjs'
import { memcached } from './memcached.mjs'
import { scratchDir } from './processes.mjs'
import { pusherApi } from './pusher.mjs'
import { sharedAmqpUrl } from './rabbitmq.mjs'
import { decodeAnswer, decodeRecord, recordKey } from './records.mjs'
import { redis } from './redis.mjs'
import { times, until } from './wait.mjs'

const API_BATCH = 100
const BACKENDS = { servers: ['rabbit', 'redis', 'rabbit-redis'], embedded: ['memory', 'file'] }

/** What a test gets that names no back end. */
export const DEFAULT_BACKENDS = { servers: process.env.TEST_SERVERS ?? 'rabbit', embedded: process.env.TEST_EMBEDDED ?? 'memory' }

class Deployment {
  namespace = `test${randomBytes(6).toString('hex')}`
  appId = '1'
  key = 'sidefetch'
  secret = randomBytes(16).toString('hex')
  /** The settings that every process gets. Pass them on to a Rails app. */
  env = {}
  /** Every process started, and those among them that fetch or that take sockets. `serve` is both. */
  processes = []
  workers = []
  gateways = []
  /** Each hinted channel, and the times of its hints. */
  hints = new Map()
  /** Called with each hinted channel. The Pusher API does not answer until it has resolved. */
  onHint = () => {}
  #began = Date.now()
  #channels = 0

  /** The first gateway's URL. */
  get url() {
    return this.gateways[0].url
  }

  /** A client for the store, unless it is embedded. */
  get store() {
    return this.memcached ?? this.redis
  }

  /** Everything that the processes have printed. */
  get log() {
    return this.processes.map((child) => child.log).join('\n')
  }

  /** Starts `sidefetch COMMAND` with extra `env`, and waits until it is ready unless `ready` is false. */
  async start(command, { env, port, wrapper, ready = true } = {}) {
    const child = await launch([command], { ...this.env, ...env }, port, wrapper)
    this.processes.push(child)
    if (command !== 'gateway') this.workers.push(child)
    if (command !== 'worker') this.gateways.push(child)
    if (ready) await child.ready()
    return child
  }

  /** Runs a command such as `['get', url]` against this deployment. */
  cli(args, env) {
    return sidefetch(args, { ...this.env, SIDEFETCH_URL: this.gateways[0]?.url, ...env })
  }

  /** POSTs JSON (a string goes as it is) to a gateway with the secret. Resolves to `{ status, headers, json }`. */
  async api(path, body, { gateway = this.gateways[0] ?? this.doorway, secret = this.secret } = {}) {
    const response = await fetch(gateway.url + path, {
      method: 'POST',
      headers: { 'content-type': 'application/json', ...(secret && { authorization: `Bearer ${secret}` }) },
      body: typeof body === 'string' ? body : JSON.stringify(body),
      signal: AbortSignal.timeout(60_000),
    })
    const text = await response.text()
    const isJson = response.headers.get('content-type')?.includes('json')
    return { status: response.status, headers: response.headers, json: isJson ? JSON.parse(text) : undefined }
  }

  /**
   * Queues one request or an array, each on a new channel unless it names one. Resolves to the channels to be hinted.
   * With no RabbitMQ the HTTP API does the queueing, and a request that a record already answers has nothing to wait for.
   */
  async publish(requests) {
    const all = [requests].flat().map((request) => ({ channel: `page-${++this.#channels}`, ...request }))
    if (this.broker) {
      await Promise.all(all.map((request) => this.broker.publish(request)))
      return all.map((request) => request.channel)
    }
    const channels = []
    for (let first = 0; first < all.length; first += API_BATCH) {
      const batch = all.slice(first, first + API_BATCH)
      const { status, json } = await this.api('/v1/fetch', batch)
      assert.ok(status === 200 || status === 202, `POST /v1/fetch gave ${status} ${JSON.stringify(json)}`)
      const queued = (answer) => answer.state === 'pending' || (answer.stale && !(Date.now() - answer.last_error?.at < 5000))
      channels.push(...batch.filter((_, index) => queued(json[index])).map((request) => request.channel))
    }
    return channels
  }

  /** Publishes on the hint exchange or channel, as any program may. A string goes as it is. */
  hint(message) {
    return this.broker?.hint(message) ?? this.redis.command('PUBLISH', `${this.namespace}:0:hints`, typeof message === 'string' ? message : JSON.stringify(message))
  }

  /** How many workers the queue has. Redis counts one that is stopping until it has stopped. */
  async consumers() {
    return this.broker ? (await this.broker.queue('requests')).consumerCount : this.redis.command('ZCARD', `${this.namespace}:queue:consumers`)
  }

  /** Waits until a channel, or each of an array, has been hinted. */
  async hinted(channels, seconds = 30) {
    let missing = [channels].flat(2)
    const what = () => `hints on ${missing.length} channels, such as ${missing[0]}`
    await until(what, () => (missing = missing.filter((channel) => !this.hints.has(channel))).length === 0, seconds)
  }

  /** The request's record, however old, with `body` as text and `bytes`; or null. */
  async record(request) {
    if (this.store) {
      const item = await this.store.get(recordKey(this.namespace, request))
      const record = item && decodeRecord(item.value)
      return record?.error === 'forgotten' ? null : record
    }
    // Any record answers a caller who asked before the deployment began.
    const { status, json } = await this.api('/v1/fetch?publish=false', { ...request, asked_at: this.#began, timeout: 3600 })
    assert.ok(status === 200 || status === 202, `POST /v1/fetch gave ${status} ${JSON.stringify(json)}`)
    return json.state === 'pending' ? null : decodeAnswer(json)
  }

  /** A page's whole cycle: publishes, waits for the hint, and resolves to the record that must then be there. */
  async fetch(request, seconds) {
    await this.hinted(await this.publish(request), seconds)
    const record = await this.record(request)
    assert.ok(record, `no record after the hint for ${request.url}`)
    return record
  }

  noteHint(channel) {
    this.hints.set(channel, [...(this.hints.get(channel) ?? []), Date.now()])
    return this.onHint(channel)
  }
}

async function tearDown(t, site, { clearBroker }) {
  await Promise.all([...site.processes, site.doorway].map((child) => child?.kill()))
  const panicked = site.log.includes('panicked at')
  if (panicked || t.passed === false) {
    for (const child of site.processes) t.diagnostic(`${child.name} (pid ${child.pid}):\n${child.log.slice(-4000)}`)
  }
  await site.store?.stop()
  try {
    if (clearBroker) await site.broker?.clear()
  } finally {
    await site.broker?.close()
  }
  assert.ok(!panicked, 'a process panicked')
  assert.deepEqual(site.pusher?.refusals ?? [], [], 'the Pusher API refused a call')
}

/**
 * Starts a deployment that ends with the test `t`, and prints its logs if the test failed. Loopback may be fetched.
 *
 * - `embedded`: one `sidefetch serve` with no servers. Otherwise `workers` (1) and `gateways` (0) on a private memcached
 *   (`.memcached`), in a namespace of their own (`.broker`) on the shared RabbitMQ or on the one at `amqpUrl`.
 * - `backend`: one of `BACKENDS`, in place of the default. Redis is private too (`.redis`), unless `env` names one. On
 *   Redis alone requests need a gateway, so with no `gateways` there is one that is not listed (`.doorway`).
 * - `hints`: 'pusher' sets PUSHER_URL to a stand-in (`.pusher`); 'gateway' leaves it unset, and is the default where
 *   there are `gateways`. `hinted` sees both kinds, except embedded with 'gateway'.
 * - `env`: more settings. `config`: the text of the TOML file.
 */
export async function deployment(t, options = {}) {
  const { workers = 1, gateways = 0, hints = gateways ? 'gateway' : 'pusher', amqpUrl, env, config } = options
  const backend = options.backend ?? (options.embedded ? DEFAULT_BACKENDS.embedded : amqpUrl ? 'rabbit' : DEFAULT_BACKENDS.servers)
  assert.ok(Object.values(BACKENDS).flat().includes(backend), `there is no back end ${backend}`)
  const embedded = BACKENDS.embedded.includes(backend)
  const site = new Deployment()
  t.after(() => tearDown(t, site, { clearBroker: !amqpUrl }))
  Object.assign(site.env, {
    SIDEFETCH_NAMESPACE: site.namespace,
    SIDEFETCH_SECRET: site.secret,
    SIDEFETCH_ALLOW_NETWORKS: '127.0.0.0/8',
  })
  if (config) {
    site.env.SIDEFETCH_CONFIG = `${scratchDir('config')}/sidefetch.toml`
    fs.writeFileSync(site.env.SIDEFETCH_CONFIG, config)
  }
  if (backend === 'file') site.env.SIDEFETCH_DATA = `${scratchDir('data')}/sidefetch.data`
  if (backend.includes('redis') && !env?.SIDEFETCH_REDIS_URL) {
    site.redis = await redis()
    site.env.SIDEFETCH_REDIS_URL = site.redis.url
  }
  if (backend.includes('rabbit')) {
    site.env.AMQP_URL = amqpUrl ?? (await sharedAmqpUrl())
    site.broker = new Broker(site.env.AMQP_URL, site.namespace)
  }
  if (backend === 'rabbit') {
    site.memcached = await memcached()
    site.env.MEMCACHE_SERVERS = site.memcached.address
  }
  if (hints === 'pusher') {
    site.pusher = await pusherApi(t, (channel) => site.noteHint(channel))
    site.env.PUSHER_URL = site.pusher.pusherUrl
  } else {
    const hear = (message) => site.noteHint(message.match(/"channel":\s*"(.*?)"/)?.[1])
    await (site.broker?.onHint(hear) ?? site.redis?.subscribe(`${site.namespace}:0:hints`, hear))
  }
  Object.assign(site.env, env)

  const commands = embedded ? ['serve'] : [...times(workers, () => 'worker'), ...times(gateways, () => 'gateway')]
  for (const command of commands) await site.start(command, { ready: false })
  if (backend === 'redis' && gateways === 0) site.doorway = await launch(['gateway'], site.env)
  await Promise.all([...site.processes, site.doorway].map((child) => child?.ready()))
  return site
}
