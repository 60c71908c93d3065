// The kinds of trouble. Each sets itself up on a stage, and resolves to the function that starts it.
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import http from 'node:http'
import { finished } from 'node:stream/promises'
import { json } from 'node:stream/consumers'
import zlib from 'node:zlib'
import { pace, times } from '../support/wait.mjs'
import { named } from './nameserver.mjs'

const [KiB, MiB] = [1024, 1024 * 1024]
const NOISE = Buffer.from(randomBytes(6 * MiB).toString('base64'))
const ONE_USER = { headers: { authorization: 'Bearer troubled' } }
const SHARED_HOSTS = 3

/** `count` different requests, dealt round the origins. */
const spread = (origins, count, fields) => times(count, (number) => ({ url: `${origins[number % origins.length]}/${number}`, ...fields }))
const hangUntilCalm = (stage) => (reply) => stage.calm.then(() => reply.send(200))

/** Bad hosts, of which the first few also have healthy callers. */
async function sharedHosts(stage, name, count, handler, options) {
  const origins = await stage.badHosts(count, handler, SHARED_HOSTS)
  stage.neighbours(name, origins.slice(0, SHARED_HOSTS), options)
  return origins
}

/** Queues the requests evenly over `seconds`, in ten batches a second. */
function trickle(stage, requests, seconds) {
  const steps = Math.ceil(seconds * 10)
  const edge = (step) => Math.floor((step * requests.length) / steps)
  return pace(times(steps, (step) => requests.slice(edge(step), edge(step + 1))), seconds, (batch) => stage.ask(batch))
}

/** A request for a stored record of 7.9 MiB, which compresses to fit one item. */
async function hugeRecord(stage) {
  const body = Buffer.alloc(Math.floor(7.9 * MiB), 'a line of a long report ')
  const origins = await stage.badHosts(1, (reply) => {
    // Other trouble may evict the record, which costs a call.
    if (stage.troubles > 1) reply.excuse()
    reply.send(200, {}, body)
  })
  const [request] = spread(origins, 1, { ttl: 600 })
  await stage.fill([request])
  return request
}

/** Hosts that never answer, one after another over `over` seconds. */
export async function hang(stage, { hosts, urls, over }) {
  const origins = await sharedHosts(stage, 'hang', hosts, hangUntilCalm(stage))
  const requests = origins.flatMap((origin) => spread([origin], urls))
  return () => (over ? trickle(stage, requests, over) : stage.ask(requests))
}

/** Hosts that in turn answer part of a batch, and then hang. */
export async function answerThenHang(stage, { hosts, urls, answered, apart }) {
  const seen = new Map()
  const origins = await sharedHosts(stage, 'answer-then-hang', hosts, async (reply, { host }) => {
    seen.set(host, (seen.get(host) ?? 0) + 1)
    await (seen.get(host) <= answered ? stage.pause(0.2) : stage.calm)
    reply.send(200)
  })
  return () => pace(origins, hosts * apart, (origin) => stage.ask(spread([origin], urls)))
}

/** Answers that send `sent` bytes and then drip. With `declared`, that is their length; without, they are chunked. */
export async function drip(stage, { hosts, urls, sent, declared }) {
  const origins = await sharedHosts(stage, 'drip', hosts, async (reply) => {
    const write = (length) => (declared ? reply.write(NOISE.subarray(0, length)) : reply.chunk(NOISE.subarray(0, length)))
    reply.head(200, declared ? { 'content-length': declared } : { 'transfer-encoding': 'chunked' })
    for (write(sent); reply.isOpen && !stage.isCalm; await stage.pause(0.5)) write(1)
    if (declared) reply.cut()
    else write(0)
  })
  // A few dripping URLs are no reason for the same caller's other files to wait.
  if (urls <= 4) stage.neighbours('drip, same caller', origins, { users: 0 })
  return () => stage.ask(spread(origins, urls))
}

/** Hosts that each send one chunked page of 1,000 KiB over 2 s. They are blameless, so all must be ready before the trouble ends. */
export async function bigPages(stage, { hosts }) {
  const origins = await stage.badHosts(hosts, async (reply) => {
    reply.head(200, { 'transfer-encoding': 'chunked' })
    for (let part = 0; part < 10; part++, await stage.pause(0.2)) reply.chunk(NOISE.subarray(0, 100 * KiB))
    reply.chunk('')
  })
  return async () => {
    const queued = await stage.ask(spread(origins, hosts))
    const hints = await stage.hints.watch(queued.map(({ channel }) => channel))
    let ready = 0
    // Reading every page back would be a load of its own, and a small store may already have evicted one.
    const isReady = async (index) => index % 20 > 0 || (await stage.site.api('/v1/fetch?publish=false', queued[index])).json.state !== 'failed'
    const counted = hints.map((hint, index) => hint.then(() => isReady(index)).then((is) => (ready += is), () => {}))
    await Promise.race([Promise.all(counted), stage.calm])
    if (ready < hosts) stage.faults.push(`${ready} of ${hosts} big pages were ready before the trouble ended`)
  }
}

/** Answers that end before their declared length, or declare more than any limit. */
export async function lie(stage, { hosts, urls, over }) {
  const origins = await sharedHosts(stage, 'lie', hosts, async (reply, { path }) => {
    const number = Number(path.slice(1))
    reply.head(200, { 'content-length': [200 * KiB, 7 * MiB, 2 ** 40][number % 3] })
    reply.write(NOISE.subarray(0, 70 * KiB))
    await stage.pause(number % 4)
    reply.cut()
  })
  return () => trickle(stage, spread(origins, urls, ONE_USER), over)
}

/** One user's URLs give `status`. The others call seldom, so that their successes do not hide a run of failures. */
export async function failOneUser(stage, { perSecond, seconds, status }) {
  const origins = await sharedHosts(stage, 'fail-one-user', 1, (reply) => reply.send(status), { perSecond: 4 })
  return () => trickle(stage, spread(origins, Math.floor(perSecond * seconds), ONE_USER), seconds)
}

/** One user is told to wait `seconds`. A short `timeout` would let a worker fail these at once, and hold nothing. */
export async function throttleOneUser(stage, { urls, seconds }) {
  let until
  const handler = (reply) => {
    until ??= performance.now() + seconds * 1000
    const left = Math.ceil((until - performance.now()) / 1000)
    if (left > 0 && !stage.isCalm) reply.send(429, { 'retry-after': left })
    else reply.send(200)
  }
  // The others come once that user's requests are waiting, so that their answers have not raised the host's standing.
  const origins = await sharedHosts(stage, 'throttle-one-user', 1, handler, { from: 2 })
  return () => stage.ask(spread(origins, urls, ONE_USER))
}

/** Short links that all lead to one slow host. */
export async function redirect(stage, { urls, seconds }) {
  const [target] = await sharedHosts(stage, 'redirect target', 1, (reply) => stage.pause(seconds).then(() => reply.send(200)))
  const origins = await sharedHosts(stage, 'redirector', 1, (reply, { path }) => reply.send(302, { location: target + path }))
  return () => stage.ask(spread(origins, urls))
}

/** A host that hangs for `seconds`. It never answers those calls, but from `healthyFrom` the same caller's new pages are healthy. */
export async function recover(stage, { urls, seconds, healthyFrom }) {
  let until
  const handler = (reply) => (performance.now() < until ? hangUntilCalm(stage)(reply) : reply.send(200))
  const origins = await sharedHosts(stage, 'recovered', 1, handler, { users: 0, from: healthyFrom })
  return () => {
    until = performance.now() + seconds * 1000
    return trickle(stage, spread(origins, urls), seconds)
  }
}

/** Hosts that answer well for `after` seconds, and then `hang`, `cut` their connections or give a status. */
export async function turn(stage, { hosts, perSecond, seconds, after, into }) {
  let from
  const origins = await sharedHosts(stage, 'turn', hosts, (reply) => {
    if (performance.now() < from || stage.isCalm) reply.send(200)
    else if (into === 'hang') hangUntilCalm(stage)(reply)
    else if (into === 'cut') reply.cut()
    else reply.send(into)
  })
  return () => {
    from = performance.now() + after * 1000
    return trickle(stage, spread(origins, Math.floor(perSecond * seconds), ONE_USER), seconds)
  }
}

/** Names that take 4 s to resolve, beside healthy requests that each need a new name. */
export async function slowNames(stage, { names, over }) {
  const [origin] = await stage.badHosts(1, (reply) => reply.send(200))
  stage.neighbours('quick names', await stage.healthyHosts(1), { users: 0, byName: true })
  return () => trickle(stage, spread(times(names, (number) => named(`slow-${number}`, origin)), names), over)
}

/** JSON answers of 7.5 MiB in tiny rows, with `expect`. */
export async function tinyRows(stage, { urls }) {
  const body = Buffer.from(`{"rows":[${'{"a":1},'.repeat((7.5 * MiB) / 8)}{}],"status":"OK"}`)
  const origins = await sharedHosts(stage, 'tiny-rows', 1, (reply) => reply.send(200, { 'content-type': 'application/json' }, body))
  return () => stage.ask(spread(origins, urls, { expect: { '/status': 'OK' } }))
}

/** Small answers that decode to 32 MiB, and arrive together. Brotli's have a window of 16 MiB. */
export async function bombs(stage, { hosts, urls, encoding }) {
  const params = { [zlib.constants.BROTLI_PARAM_LGWIN]: 24, [zlib.constants.BROTLI_PARAM_QUALITY]: 5 }
  const zeros = Buffer.alloc(32 * MiB)
  const body = encoding === 'br' ? zlib.brotliCompressSync(zeros, { params }) : zlib.gzipSync(zeros)
  let together
  const origins = await sharedHosts(stage, 'bombs', hosts, async (reply) => {
    await (together ??= stage.pause(0.3))
    reply.send(200, { 'content-encoding': encoding }, body)
  })
  return () => stage.ask(spread(origins, urls))
}

/** Refreshes of 900 KiB records, each a 304 after 3 s. There are only as many as the store has room for. */
export async function refresh(stage, { records }) {
  const count = Math.min(records, Math.floor((0.8 * stage.storeMiB * KiB) / 900))
  let hasStarted = false
  const origins = await sharedHosts(stage, 'refresh', 8, async (reply, { headers }) => {
    if (!headers['if-none-match']) {
      // The refresh is a request of its own.
      if (!hasStarted) reply.excuse()
      return reply.send(200, { etag: '"1"' }, NOISE.subarray(0, 900 * KiB))
    }
    // Other trouble may evict the record meanwhile, and then the body must be fetched again.
    if (stage.troubles > 1) reply.excuse()
    await stage.pause(3)
    reply.head(304, { etag: '"1"' })
  })
  const requests = spread(origins, count, { ttl: 600 })
  for (let first = 0; first < count; first += 50) await stage.fill(requests.slice(first, first + 50))
  return () => {
    hasStarted = true
    return stage.ask(requests.map((request) => ({ ...request, ttl: 0 })))
  }
}

/** One array that hits a huge record many times. The reply may be whole, or a refusal that names its cause. */
export async function hugeReply(stage, { hits }) {
  const body = JSON.stringify(Array(hits).fill(await hugeRecord(stage)))
  const headers = { authorization: `Bearer ${stage.site.secret}`, 'content-type': 'application/json' }
  return async () => {
    const request = http.request(`${stage.site.url}/v1/fetch`, { method: 'POST', headers, signal: AbortSignal.timeout(60_000) })
    const [response] = await once(request.end(body), 'response')
    if (response.statusCode < 300) return finished(response.resume())
    const { error, message } = await json(response)
    if (!error || !message) stage.faults.push(`a huge reply was refused with ${response.statusCode} and no cause`)
  }
}

/** POSTs with bodies of 250 KiB, to hosts that hang. */
export async function largeRequests(stage, { hosts, urls, over }) {
  const origins = await sharedHosts(stage, 'large-requests', hosts, hangUntilCalm(stage))
  const fields = { method: 'POST', idempotent: true, body: NOISE.toString('latin1', 0, 250 * KiB) }
  return () => trickle(stage, spread(origins, urls, fields), over)
}

/** API callers that send all but the end of a body of 1 MiB. */
export async function stalledUploads(stage, { callers, over }) {
  const body = Buffer.alloc(MiB - KiB, ' ')
  return () => pace(times(callers, () => body), over, () => stage.postAndStall(body, MiB))
}

/** API callers that ask for a huge record and do not read it. */
export async function stalledReaders(stage, { callers, over }) {
  const body = JSON.stringify(await hugeRecord(stage))
  return () => pace(times(callers, () => body), over, () => stage.postAndStall(body))
}
