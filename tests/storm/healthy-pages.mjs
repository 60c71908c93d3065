// A process that sends the healthy requests and probes /healthz, and times both.
import http from 'node:http'
import { monitorEventLoopDelay } from 'node:perf_hooks'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { times } from '../support/wait.mjs'
import { bodyOf, healthyPath } from './answers.mjs'
import { named } from './nameserver.mjs'
import { expose } from './remote.mjs'

const PROBE_EVERY_MS = 20
const agent = new http.Agent({ keepAlive: true, noDelay: true })
const lag = monitorEventLoopDelay({ resolution: 10 })
const probes = []

function exchange(url, options, body) {
  return new Promise((resolve, reject) => {
    const request = http.request(url, options, (response) => text(response).then((text) => resolve({ status: response.statusCode, text }), reject))
    request.on('error', reject).end(body)
  })
}

// Each probe has a connection of its own, so that it times the event loop and no queue.
async function probe(url) {
  const state = { longest: 0, since: undefined }
  const options = { agent: new http.Agent({ keepAlive: true, noDelay: true }) }
  probes.push(state)
  for (;;) {
    state.since ??= performance.now()
    if (await exchange(`${url}/healthz`, options).then(({ status }) => status === 200, () => false)) {
      state.longest = Math.max(state.longest, performance.now() - state.since)
      state.since = undefined
    }
    await sleep(PROBE_EVERY_MS)
  }
}

// Resolves to `{ ms, ownMs }` for a right answer, and else to `{ fault }`.
async function ask({ url, secret }, request) {
  const began = performance.now()
  const options = { agent, method: 'POST', headers: { authorization: `Bearer ${secret}`, 'content-type': 'application/json' } }
  const reply = await exchange(`${url}/v1/fetch?wait=25`, options, JSON.stringify(request))
  const ms = performance.now() - began
  const answer = JSON.parse(reply.text)
  if (answer.state !== 'ready') return { fault: answer.error ?? answer.state }
  if (answer.body !== bodyOf(new URL(request.url).pathname)) return { fault: 'wrong_body' }
  return { fault: undefined, ms, ownMs: Number(answer.headers['x-own-ms']) }
}

function requestsOf({ name, origins, perSecond, from = 0, users, byName }, stream, seconds) {
  return times(Math.floor((seconds - from) * perSecond), (number) => {
    const origin = origins[number % origins.length]
    const url = (byName ? named(`quick-${stream}-${number}`, origin) : origin) + healthyPath(stream, number)
    const headers = users ? { authorization: `Bearer neighbour-${number % users}` } : undefined
    // Streams are offset, or their requests would come in step.
    return { stream: name, at: from + (number + ((stream * 0.618) % 1)) / perSecond, request: { url, headers } }
  })
}

expose({
  /** Opens connections and compiles the code that the timed requests use. */
  warm: ({ gateway, origin }) => Promise.all(times(22, (number) => ask(gateway, { url: origin + healthyPath('warm', number) }))),

  probe(urls) {
    lag.enable()
    urls.forEach(probe)
  },

  /** Sends the streams for `seconds`, waits up to `patience` more, and gives `{ stream, at, ms, ownMs, fault }` for each request. */
  async send({ gateway, streams, seconds, patience }) {
    const plan = streams.flatMap((each, index) => requestsOf(each, index, seconds)).sort((a, b) => a.at - b.at)
    const [began, samples, asked] = [performance.now(), [], []]
    for (const { stream, at, request } of plan) {
      const early = began + at * 1000 - performance.now()
      if (early > 0) await sleep(early)
      const sample = { stream, at, fault: 'waiting' }
      samples.push(sample)
      asked.push(ask(gateway, request).catch((error) => ({ fault: error.code ?? error.name })).then((end) => Object.assign(sample, end)))
    }
    await Promise.race([Promise.all(asked), sleep(patience * 1000)])
    return samples
  },

  stalls: () => ({
    stallMs: Math.max(...probes.map(({ longest, since }) => Math.max(longest, since ? performance.now() - since : 0))),
    lagMs: Math.max(0, lag.max / 1e6 - 10),
  }),
})
