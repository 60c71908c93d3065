import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { describe, test } from 'node:test'
import { assertDoctorBlames, assertDoctorPasses, assertServes } from '../operations/support.mjs'
import { deployment } from '../support/deployment.mjs'
import { run, scratchDir } from '../support/processes.mjs'
import { gate, slowly, webService } from '../support/service.mjs'
import { times, until } from '../support/wait.mjs'
import { MiB, outageLines, untilNotReady } from './support.mjs'

const onFile = (t, env) => deployment(t, { backend: 'file', env })
const fileOf = (site) => site.env.SIDEFETCH_DATA
// The data file, and SQLite's log beside it.
const filesOf = (site) => fs.readdirSync(path.dirname(fileOf(site))).map((name) => path.join(path.dirname(fileOf(site)), name))

async function restart(site, signal, options) {
  await site.gateways.shift().kill(signal)
  return site.start('serve', options)
}

async function sqlite(file, statement) {
  const { code, log } = await run(['sqlite3', file, statement])
  assert.equal(code, 0, log)
}

describe('the data file', { concurrency: 4 }, () => {
  test('after kill -9, records answer, what was forgotten does not, and every request that got a 202 is fetched', async (t) => {
    const answer = gate()
    const service = await webService(t, ({ path }) => (path.startsWith('/held') ? answer : path))
    const site = await onFile(t)
    const [kept, forgotten] = ['/kept', '/forgotten'].map((path) => ({ url: service.url(path) }))
    for (const request of [kept, forgotten]) await site.fetch(request)
    await site.api('/v1/forget', forgotten)
    const channels = await site.publish(times(100, (number) => ({ url: service.url(`/held/${number}`) })))

    await restart(site, 'SIGKILL')
    answer.open('after the restart')

    await site.hinted(channels)
    assert.deepEqual([(await site.record(kept)).body, await site.record(forgotten), service.callsTo('/kept').length], ['/kept', null, 1])
  })

  test('a request that keeps killing the process ends as a failed record, with no wait for a lease', async (t) => {
    const site = await onFile(t)
    const service = await webService(t, async () => void (await restart(site, 'SIGKILL', { ready: false })))

    // The process may be killed before it has answered.
    await site.publish({ url: service.url(), channel: 'page' }).catch(() => {})
    await site.hinted('page', 20)

    assert.deepEqual([(await site.record({ url: service.url() })).error, service.calls.length], ['crashed', 4])
  })

  test("only its owner may read it, and requests' headers are gone from it once they are done", async (t) => {
    const answer = gate()
    // Ending in another order than they came makes SQLite move rows between pages.
    const service = await webService(t, async ({ number }) => slowly(((number * 37) % 100) / 100, await answer))
    const site = await onFile(t)
    const headers = (number) => ({ authorization: 'a-secret-token '.repeat(1 + ((number * 7) % 60)) })
    const holdsToken = () => filesOf(site).some((file) => fs.readFileSync(file).includes('a-secret-token'))

    const channels = await site.publish(times(1500, (number) => ({ url: service.url(`/${number}`), headers: headers(number) })))
    assert.ok(holdsToken())
    assert.deepEqual(filesOf(site).map((file) => fs.statSync(file).mode & 0o777), [0o600, 0o600])
    answer.open('done')
    await site.hinted(channels, 90)

    await until('the token to go', () => !holdsToken(), 10)
  })

  test('a second process says that it waits, stops when told to, and else takes over with what the first left', async (t) => {
    const service = await webService(t, (call) => (call.number === 1 ? gate() : 'from the second'))
    const site = await onFile(t, { SIDEFETCH_DRAIN: '100ms' })
    const channels = await site.publish({ url: service.url() })
    const waiting = async () => {
      const child = await site.start('serve', { ready: false })
      await child.until('it says so', () => child.log.includes('waiting for another process'))
      return child
    }

    assert.equal(await (await waiting()).kill('SIGTERM'), 0)
    const orphan = await site.cli(['serve'], { SIDEFETCH_STOP_WITH_STDIN: 'true', SIDEFETCH_LISTEN: '127.0.0.1:0' })
    assert.equal(orphan.code, 0, orphan.log)
    const second = await waiting()
    await until('the first call', () => service.calls.length === 1)
    assert.equal(await site.processes[0].kill('SIGTERM'), 0)

    await second.ready()
    await site.hinted(channels)
    assert.equal((await site.api('/v1/fetch', { url: service.url() }, { gateway: second })).json.body, 'from the second')
  })

  test('records stay within SIDEFETCH_STORE_SIZE over a restart, and the oldest go first', async (t) => {
    const service = await webService(t, () => randomBytes(100_000))
    const site = await onFile(t, { SIDEFETCH_STORE_SIZE: '2MiB' })
    const requests = times(60, (number) => ({ url: service.url(`/${number}`) }))

    for (const request of requests.slice(0, 50)) await site.fetch(request)
    await restart(site, 'SIGKILL')
    for (const request of requests.slice(50)) await site.fetch(request)

    const kept = await Promise.all(requests.map(async (request) => Boolean(await site.record(request))))
    assert.deepEqual(kept, times(60, (index) => index >= 40))
    await site.gateways[0].kill('SIGTERM')
    assert.deepEqual(filesOf(site), [fileOf(site)])
    assert.ok(fs.statSync(fileOf(site)).size < 2.1 * MiB)
  })

  test('a disk that takes no more is one outage in the log, and loses nothing', async (t) => {
    const [answer, large] = [gate(), randomBytes(2 * MiB)]
    const service = await webService(t, ({ path }) => (path === '/large' ? answer : path))
    const site = await onFile(t)
    const child = await restart(site, 'SIGTERM', { wrapper: ['bash', '-c', 'trap "" XFSZ; ulimit -S -f 1024; exec "$0" "$@"'] })
    await site.fetch({ url: service.url('/stored') })

    const channels = await site.publish({ url: service.url('/large') })
    answer.open(large)
    await untilNotReady(child)
    assert.equal((await site.api('/v1/fetch', { url: service.url('/stored') })).json.body, '/stored')
    assert.equal((await site.api('/v1/fetch', { url: service.url('/new') })).status, 503)
    await until('the worker to stop taking requests', () => outageLines(child, 'the request queue').length > 0)
    await run(['prlimit', '--pid', child.pid, '--fsize=unlimited'])

    await site.hinted(channels)
    assert.ok((await site.record({ url: service.url('/large') })).bytes.equals(large))
    assert.equal(service.callsTo('/large').length, 1)
    assert.match(outageLines(child, 'the data file').join('\n'), /^.*disk may be full.*\n.*answering again.*$/)
  })

  test('a record that is damaged is fetched again, and a request that is damaged is not sent', async (t) => {
    const service = await webService(t, ({ path }) => (path === '/record' ? 'the marker' : gate()))
    const site = await onFile(t, { SIDEFETCH_DRAIN: '100ms' })
    await site.fetch({ url: service.url('/record') })
    await site.publish({ url: service.url('/marker') })
    await until('the call', () => service.calls.length === 2)
    await site.gateways.shift().kill('SIGTERM')
    fs.writeFileSync(fileOf(site), fs.readFileSync(fileOf(site), 'latin1').replaceAll('marker', 'damage'), 'latin1')

    const child = await site.start('serve')

    assert.equal((await site.api('/v1/fetch?wait=10', { url: service.url('/record') })).json.body, 'the marker')
    assert.deepEqual(service.calls.map(({ path }) => path), ['/record', '/marker', '/record'])
    assert.match(child.log, /a request in the data file is damaged[^]*a record in the data file is damaged/)
  })

  const overwrite = (file) => fs.writeFileSync(file, fs.readFileSync(file).fill(7, 4096, 12_288))
  const SPOILED = {
    'has been overwritten in part': [overwrite, /is damaged/],
    'has been cut short': [(file) => fs.truncateSync(file, 10_000), /is damaged/],
    'is no database': [(file) => fs.writeFileSync(file, 'Notes to keep.\n'.repeat(100)), /is not a data file/],
    "is another program's": [(file) => fs.rmSync(file) ?? sqlite(file, 'CREATE TABLE users (name)'), /another program's/],
    'is from a later release': [(file) => sqlite(file, 'PRAGMA user_version = 2'), /format 2, from a later Sidefetch/],
  }
  for (const [name, [spoil, pattern]] of Object.entries(SPOILED)) {
    test(`a file that ${name} is refused, and left as it is`, async (t) => {
      const site = await onFile(t)
      await assertServes(t, site)
      await site.gateways.shift().kill('SIGTERM')
      await spoil(fileOf(site))
      const before = fs.readFileSync(fileOf(site))

      const { code, stderr } = await site.cli(['serve'], { SIDEFETCH_LISTEN: '127.0.0.1:0' })

      assert.equal(code, 1)
      assert.ok(stderr.includes(`SIDEFETCH_DATA: ${fileOf(site)}`), stderr)
      assert.match(stderr, pattern)
      await assertDoctorBlames(site, {}, pattern)
      assert.ok(fs.readFileSync(fileOf(site)).equals(before))
    })
  }

  test('doctor makes no file, and names a folder that is missing', async (t) => {
    const [site, folder] = [await onFile(t), scratchDir('unused')]

    await assertDoctorPasses(site, { SIDEFETCH_DATA: `${folder}/data` })
    await assertDoctorBlames(site, { SIDEFETCH_DATA: `${folder}/missing/data` }, /SIDEFETCH_DATA: .*folder does not exist/)

    assert.deepEqual(fs.readdirSync(folder), [])
  })
})
