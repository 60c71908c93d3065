import assert from 'node:assert/strict'
import fs from 'node:fs'
import { describe, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { deployment } from '../support/deployment.mjs'
import { encodeRecord, flightKey, recordKey } from '../support/records.mjs'
import { gate, hang, slowly, webService } from '../support/service.mjs'
import { pace, times, until } from '../support/wait.mjs'

// One worker is in the middle of a fetch that `channels` wait for, and a second worker stands by.
async function midFetch(t, firstAnswer, env) {
  const service = await webService(t, (call) => (call.number === 1 ? firstAnswer : 'from the successor'))
  const site = await deployment(t, { env })
  const request = { url: service.url('/report') }
  const channels = await site.publish(times(5, () => request))
  await until('the first call', () => service.calls.length === 1)
  await site.start('worker')
  return { service, site, request, channels, holder: site.workers[0] }
}

function wakeUps(pid) {
  const counts = fs.readdirSync(`/proc/${pid}/task`).map((thread) => {
    return Number(fs.readFileSync(`/proc/${pid}/task/${thread}/status`, 'utf8').match(/^voluntary_ctxt_switches:\s+(\d+)/m)[1])
  })
  return counts.reduce((sum, count) => sum + count)
}

describe('workers share one fetch', { concurrency: true }, () => {
  test('100 channels that ask two workers for a 15 s URL over 14 s cause one call, and each hint finds the record', async (t) => {
    const service = await webService(t, () => slowly(15, 'worth the wait'))
    const site = await deployment(t, { workers: 2 })
    const request = { url: service.url('/slow') }
    const found = new Map()
    site.onHint = async (channel) => found.set(channel, (await site.record(request))?.body)

    const channels = await pace(times(100, () => request), 14, (each) => site.publish(each))
    await site.hinted(channels)
    await until('every poll', () => found.size === 100)

    assert.equal(service.calls.length, 1)
    assert.deepEqual([...found.values()], times(100, () => 'worth the wait'))
  })

  test('a fetch that takes the whole timeout is made once, and every channel hears of its failure', async (t) => {
    const service = await webService(t, hang)
    const site = await deployment(t, { workers: 2, env: { SIDEFETCH_TIMEOUT: '13s' } })
    const request = { url: service.url('/never') }

    await site.hinted(await site.publish(times(10, () => request)))

    assert.equal((await site.record(request)).error, 'timeout')
    assert.equal(service.calls.length, 1)
  })

  test('a request for a URL that is already stored is hinted with no call', async (t) => {
    const service = await webService(t)
    const site = await deployment(t)
    const request = { url: service.url('/stored') }
    const fields = { state: 'ready', status: 200, fetched_at: Date.now() - 5000, fresh_until: Date.now() + 120_000 }
    await site.store.set(recordKey(site.namespace, request), encodeRecord(fields, 'stored earlier'))

    assert.equal((await site.fetch(request)).body, 'stored earlier')
    assert.equal(service.calls.length, 0)
  })

  test('the in-flight marker is held during a fetch and given up after it', async (t) => {
    const answer = gate()
    const { site, request, channels } = await midFetch(t, answer)
    const marker = () => site.store.get(flightKey(site.namespace, request))
    assert.ok(await marker())

    answer.open('done')
    await site.hinted(channels)

    await until('the marker to go', async () => !(await marker()), 5)
  })

  test('after kill -9 of the fetching worker the other takes over within 15 s, and every channel is hinted', async (t) => {
    const { service, site, request, channels, holder } = await midFetch(t, gate())
    channels.push(...(await site.publish(times(6, () => request))))

    await holder.kill('SIGKILL')
    const killed = Date.now()
    await site.hinted(channels)

    assert.equal(service.calls.length, 2)
    assert.ok(service.calls[1].at - killed <= 15_000, `took ${service.calls[1].at - killed} ms`)
    assert.equal((await site.record(request)).body, 'from the successor')
  })

  test('after SIGTERM the other worker takes over within 2 s of the exit', async (t) => {
    const { service, site, request, channels, holder } = await midFetch(t, gate(), { SIDEFETCH_DRAIN: '1s' })

    assert.equal(await holder.kill('SIGTERM'), 0)
    const exited = Date.now()
    await site.hinted(channels)

    assert.ok(service.calls[1].at - exited < 2000, `took ${service.calls[1].at - exited} ms`)
    assert.equal((await site.record(request)).body, 'from the successor')
  })

  test('on SIGTERM a worker stops consuming and finishes its fetch, whatever a second SIGTERM says', async (t) => {
    const answer = gate()
    const { service, site, request, channels, holder } = await midFetch(t, answer)

    holder.signal('SIGTERM')
    await until('one consumer to leave', async () => (site.broker ? (await site.consumers()) === 1 : (await holder.status('/readyz')) === 503))
    holder.signal('SIGTERM')
    answer.open('finished in time')

    assert.equal(await holder.exited, 0)
    await site.hinted(channels)
    assert.equal((await site.record(request)).body, 'finished in time')
    assert.equal(service.calls.length, 1)
  })

  test('a frozen worker is taken over within 25 s, and overwrites nothing newer when it resumes', async (t) => {
    const answer = gate()
    const { service, site, request, channels, holder } = await midFetch(t, answer)

    holder.signal('SIGSTOP')
    const frozen = Date.now()
    answer.open('from before the freeze')
    await site.hinted(channels, 40)
    assert.ok(service.calls[1].at - frozen <= 25_000, `took ${service.calls[1].at - frozen} ms`)

    holder.signal('SIGCONT')
    await until('it to consume again', async () => (await site.consumers()) === 2)
    // An orderly exit waits for running fetches, so any late write has happened by then.
    assert.equal(await holder.kill('SIGTERM'), 0)
    assert.equal((await site.record(request)).body, 'from the successor')
  })

  test('a message is acknowledged only after its hint is sent', async (t) => {
    const service = await webService(t)
    const site = await deployment(t)
    site.onHint = () => site.workers[0].kill('SIGKILL')

    const [channel] = await site.publish({ url: service.url('/once') })
    await site.workers[0].exited
    await site.start('worker')

    await until('the hint to be sent again', () => site.hints.get(channel).length >= 2)
    assert.equal(service.calls.length, 1)
  })

  test('an idle worker wakes only for heartbeats', async (t) => {
    const service = await webService(t)
    const site = await deployment(t)
    await site.fetch({ url: service.url() })
    const { pid } = site.workers[0]

    const before = wakeUps(pid)
    await sleep(15_000)
    const count = wakeUps(pid) - before

    // A heartbeat wakes a few threads; even a ten-a-second timer would go over this.
    assert.ok(count < 150, `woke ${count} times in 15 s`)
  })
})
