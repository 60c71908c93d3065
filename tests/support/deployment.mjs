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
import { times, until } from './wait.mjs'

const API_BATCH = 100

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
  async api(path, body, { gateway = this.gateways[0], secret = this.secret } = {}) {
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
   * Embedded, the HTTP API does the queueing, and a request that a record already answers has nothing to wait for.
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

  /** Waits until a channel, or each of an array, has been hinted. */
  async hinted(channels, seconds = 30) {
    let missing = [channels].flat(2)
    const what = () => `hints on ${missing.length} channels, such as ${missing[0]}`
    await until(what, () => (missing = missing.filter((channel) => !this.hints.has(channel))).length === 0, seconds)
  }

  /** The request's record, however old, with `body` as text and `bytes`; or null. */
  async record(request) {
    if (this.memcached) {
      const item = await this.memcached.get(recordKey(this.namespace, request))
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
  await Promise.all(site.processes.map((child) => child.kill()))
  const panicked = site.log.includes('panicked at')
  if (panicked || t.passed === false) {
    for (const child of site.processes) t.diagnostic(`${child.name} (pid ${child.pid}):\n${child.log.slice(-4000)}`)
  }
  await site.memcached?.stop()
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
 * - `hints`: 'pusher' sets PUSHER_URL to a stand-in (`.pusher`); 'gateway' leaves it unset, and is the default where
 *   there are `gateways`. `hinted` sees both kinds, except embedded with 'gateway'.
 * - `env`: more settings. `config`: the text of the TOML file.
 */
export async function deployment(t, options = {}) {
  const { embedded = false, workers = 1, gateways = 0, hints = gateways ? 'gateway' : 'pusher', amqpUrl, env, config } = options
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
  if (!embedded) {
    site.env.AMQP_URL = amqpUrl ?? (await sharedAmqpUrl())
    site.broker = new Broker(site.env.AMQP_URL, site.namespace)
    site.memcached = await memcached()
    site.env.MEMCACHE_SERVERS = site.memcached.address
  }
  if (hints === 'pusher') {
    site.pusher = await pusherApi(t, (channel) => site.noteHint(channel))
    site.env.PUSHER_URL = site.pusher.pusherUrl
  } else {
    await site.broker?.onHint((message) => site.noteHint(message.match(/"channel":\s*"(.*?)"/)?.[1]))
  }
  Object.assign(site.env, env)

  const commands = embedded ? ['serve'] : [...times(workers, () => 'worker'), ...times(gateways, () => 'gateway')]
  for (const command of commands) await site.start(command, { ready: false })
  await Promise.all(site.processes.map((child) => child.ready()))
  return site
}
