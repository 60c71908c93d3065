import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { deployment } from '../support/deployment.mjs'
import { gate, webService } from '../support/service.mjs'
import { times, until } from '../support/wait.mjs'

const pathOf = (request) => new URL(request.url).pathname

/** Resolves to the body that the gateway finds, or to undefined if it has none or `patience` ms pass. */
async function look(site, request, patience = 30_000) {
  const response = await fetch(`${site.url}/v1/fetch?publish=false`, {
    method: 'POST',
    headers: { authorization: `Bearer ${site.secret}` },
    body: JSON.stringify(request),
    signal: AbortSignal.timeout(patience),
  }).catch((error) => assert.equal(error.name, 'TimeoutError'))
  return (await response?.json())?.body
}

/** Freezes memcached with reads, leases and writes under way, resumes it once `thaw(site)` resolves, and checks every answer. */
async function freezeUntil(t, thaw) {
  const answer = gate()
  const service = await webService(t, (call) => (call.path.startsWith('/fetching') ? answer.then(() => call.path) : call.path))
  const site = await deployment(t, { gateways: 1 })
  const [stored, fetching, arriving] = ['stored', 'fetching', 'arriving'].map((kind) => times(40, (number) => ({ url: service.url(`/${kind}/${number}`), ttl: 600 })))
  await site.hinted(await site.publish(stored))
  const channels = await site.publish(fetching)
  await until('the fetches to start', () => service.active === fetching.length)

  site.memcached.process.signal('SIGSTOP')
  answer.open()
  channels.push(...(await site.publish([...arriving, ...stored])))
  // These callers hang up, and leave replies on their way that the next callers must not be given.
  const abandoned = await Promise.all(stored.map((request) => look(site, request, 300)))
  assert.deepEqual(abandoned.filter(Boolean), [])
  const reversed = stored.toReversed()
  const across = Promise.all(reversed.map((request) => look(site, request)))
  await thaw(site)
  site.memcached.process.signal('SIGCONT')

  for (const [index, body] of (await across).entries()) if (body !== undefined) assert.equal(body, pathOf(reversed[index]))
  await site.hinted(channels, 60)
  await site.gateways[0].ready()
  const all = [...stored, ...fetching, ...arriving]
  assert.deepEqual(await Promise.all(all.map((request) => look(site, request))), all.map(pathOf))
  for (const request of all) assert.equal((await site.record(request)).body, pathOf(request))
}

describe("with memcached frozen and then resumed, every request is answered and none gets another's answer", { concurrency: true }, () => {
  test('after a moment, while the connections still stand', (t) => freezeUntil(t, () => {}))

  test('after the worker and the gateway have given up on it', (t) => {
    const gaveUp = (child) => until(`${child.name} to be unready`, async () => (await child.status('/readyz')) === 503)
    return freezeUntil(t, (site) => Promise.all(site.processes.map(gaveUp)))
  })
})
