import assert from 'node:assert/strict'
import { test } from 'node:test'
import { describeInBothModes } from '../support/modes.mjs'
import { gate, hang, slowly, webService } from '../support/service.mjs'
import { pace, times, until } from '../support/wait.mjs'

const CONCURRENCY = 100

const requestsTo = (service, count, fields) => times(count, (number) => ({ url: service.url(`/${number}`), ...fields }))

describeInBothModes('no neighbour suffers', (deploy) => {
  for (const count of [1, 5]) {
    test(`behind ${count} hanging host(s) every healthy request is hinted, within the window, and every hung one in the end`, async (t) => {
      const healthy = await webService(t)
      const hanging = await Promise.all(times(count, (index) => webService(t, hang, { host: `127.0.0.${index + 2}` })))
      const site = await deploy(t, { env: { SIDEFETCH_CONCURRENCY: CONCURRENCY, SIDEFETCH_TIMEOUT: '120s' } })
      const held = () => site.workers[0].metric('sidefetch_unacknowledged')

      const hung = await site.publish(hanging.flatMap((service) => requestsTo(service, 400 / count)))
      const wanted = requestsTo(healthy, 100)
      const [channels, samples] = await Promise.all([pace(wanted, 3, (request) => site.publish(request)), pace(times(30, Number), 3, held)])
      await site.hinted(channels)

      assert.deepEqual(hung.filter((channel) => site.hints.has(channel)), [], 'the hanging hosts still hang')
      for (const request of wanted) assert.equal((await site.record(request)).state, 'ready')
      assert.ok(Math.max(...samples) > 0 && Math.max(...samples) <= CONCURRENCY, `held ${Math.max(...samples)}`)
      if (site.broker) {
        // RabbitMQ's own count: what it does not list as waiting is with the worker.
        await until('the backlog to be in RabbitMQ', async () => (await site.broker.backlog()) >= hung.length - CONCURRENCY, 10)
      }

      for (const service of hanging) service.stop()
      await site.hinted(hung, 60)
    })
  }

  test('a backlog behind a host that never stops hanging is all hinted by its deadline', async (t) => {
    const service = await webService(t, hang)
    const site = await deploy(t, { env: { SIDEFETCH_CONCURRENCY: 20, SIDEFETCH_TIMEOUT: '4s' } })

    // Fetching them all, a window at a time, would take over a minute.
    const channels = await site.publish(requestsTo(service, 300, { asked_at: Date.now(), timeout: 5 }))
    await site.hinted(channels)

    assert.equal(channels.length, 300)
    assert.ok(service.calls.length < 100, `${service.calls.length} calls`)
  })

  test('5,000 channels that wait on one slow URL do not delay another URL on the same host', async (t) => {
    const answer = gate()
    const service = await webService(t, ({ path }) => (path === '/popular' ? answer : 'quick'))
    const site = await deploy(t, { env: { SIDEFETCH_TIMEOUT: '120s' } })

    const crowd = await site.publish(times(5000, () => ({ url: service.url('/popular') })))
    assert.equal((await site.fetch({ url: service.url('/other') }, 60)).body, 'quick')
    assert.equal(site.hints.size, 1)

    answer.open('at last')
    await site.hinted(crowd, 60)
    assert.equal(service.callsTo('/popular').length, 1)
  })

  test('a burst of 5,000 for one healthy 1 s host uses at least three quarters of the concurrency', async (t) => {
    const concurrency = 300
    const service = await webService(t, () => slowly(1, 'ok'))
    const site = await deploy(t, { env: { SIDEFETCH_CONCURRENCY: concurrency } })

    await site.hinted(await site.publish(requestsTo(service, 5000, { timeout: 300 })), 120)

    assert.equal(service.calls.length, 5000)
    assert.ok(service.mostActive >= 0.75 * concurrency && service.mostActive <= concurrency, `${service.mostActive} calls at once`)
  })
}, { concurrency: 2 })
