// `plugin :sidefetch`: the daemon that a Rails app runs for itself.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { test } from 'node:test'
import { echoService } from '../operations/support.mjs'
import { deployment } from '../support/deployment.mjs'
import { until } from '../support/wait.mjs'
import { daemonsOf, isAlive, runIn, runPuma, smallApp, smallAppDir } from './small-app.mjs'

const ended = (daemon) => until('the daemon has ended', () => !isAlive(daemon.pid))
const another = (app, daemon) => app.until('another daemon runs', () => daemonsOf(app.pid).find(({ pid }) => pid !== daemon.pid))

for (const [mode, env] of [['one process', {}], ['preloaded workers', { WEB_CONCURRENCY: 2, PRELOAD: 1 }], ['workers that each load the app', { WEB_CONCURRENCY: 2 }]]) {
  test(`with ${mode}, one daemon runs, is restarted, and ends when Puma is killed`, async (t) => {
    const [app, service] = await Promise.all([smallApp(t, env), echoService(t)])
    assert.equal(await app.answer(service.url('/first')), '/first')
    const [first, ...others] = daemonsOf(app.pid)
    assert.deepEqual(others, [])

    process.kill(first.pid, 'SIGKILL')
    const second = await another(app, first)
    assert.equal(await app.answer(service.url('/second')), '/second')
    assert.match(app.log, /the daemon ended/)
    assert.doesNotMatch(app.log, /#<Thread.*sidefetch/)

    process.kill(app.pid, 'SIGKILL')
    await ended(second)
  })
}

test('the daemon outlasts a restart of Puma, and has ended by the time Puma stops', async (t) => {
  const [app, service] = await Promise.all([smallApp(t), echoService(t)])
  const first = await app.daemon()
  process.kill(app.pid, 'SIGUSR2')
  const second = await another(app, first)
  assert.equal(await app.answer(service.url('/after')), '/after')
  assert.equal(fs.existsSync(`/proc/${first.pid}`), false, 'the first is gone, and is no zombie')

  process.kill(app.pid, 'SIGTERM')
  await until('Puma has ended', () => !isAlive(app.pid))
  assert.equal(isAlive(second.pid), false)
  assert.doesNotMatch(app.log, /the daemon ended/)
})

test('a console finds the daemon, and says what to do where there is none', async (t) => {
  const [app, service] = await Promise.all([smallApp(t), echoService(t)])
  const get = (path, seconds) => `result = Sidefetch.get("${service.url(path)}", wait: ${seconds}); puts result.ok? ? result.text : result.state`
  assert.match((await runIn(app.dir, get('/console', 20))).log, /^\/console$/m)

  await app.kill()
  assert.match((await runIn(app.dir, get('/alone', 0))).log, /daemon is not running.*plugin :sidefetch[^]*^pending$/m)
  assert.match((await runIn(app.dir, `Sidefetch::Daemon.start; ${get('/job', 20)}`)).log, /^\/job$/m)
})

test("a second Puma in the same directory uses the first one's daemon, and then takes over", async (t) => {
  const [first, service] = await Promise.all([smallApp(t), echoService(t)])
  await first.daemon()
  const second = await smallApp(t, {}, first.dir)
  assert.equal(await second.answer(service.url('/shared')), '/shared')
  assert.deepEqual(daemonsOf(second.pid), [])

  await first.kill('SIGTERM')
  assert.equal(await second.answer(service.url('/own')), '/own')
})

test('the plugin stays off where a deployment is configured', async (t) => {
  const [site, service] = await Promise.all([deployment(t, { gateways: 1 }), echoService(t)])
  for (const env of [{ SIDEFETCH_URL: site.url, SIDEFETCH_SECRET: site.secret }, site.env]) {
    const app = await smallApp(t, env)
    assert.equal(await app.answer(service.url(`/${app.pid}`)), `/${app.pid}`)
    assert.deepEqual(daemonsOf(app.pid), [])
  }
})

test("the daemon gets the app's secret, data file and rules, and none of its other servers", async (t) => {
  const dir = smallAppDir()
  fs.writeFileSync(`${dir}/config/sidefetch.toml`, '')
  const others = { MEMCACHIER_SERVERS: '127.0.0.1:1', PUSHER_URL: 'http://key:secret@127.0.0.1:1/apps/1', SIDEFETCH_HINTS: 'gateway' }
  const settingsOf = async (app) => {
    const lines = fs.readFileSync(`/proc/${(await app.daemon()).pid}/environ`, 'utf8').split('\0')
    return Object.fromEntries(lines.map((line) => line.split('=')))
  }
  const [usual, heroku] = await Promise.all([smallApp(t, others, dir).then(settingsOf), smallApp(t, { DYNO: 'web.1' }).then(settingsOf)])

  assert.match(usual.SIDEFETCH_LISTEN, /^127\.0\.0\.1:\d+$/)
  assert.match(usual.SIDEFETCH_SECRET, /^[\da-f]{64}$/)
  assert.equal(heroku.SIDEFETCH_SECRET, usual.SIDEFETCH_SECRET)
  assert.deepEqual([usual.SIDEFETCH_DATA, usual.SIDEFETCH_CONFIG], [`${dir}/storage/sidefetch-production.db`, `${dir}/config/sidefetch.toml`])
  assert.deepEqual([usual.MEMCACHIER_SERVERS, usual.PUSHER_URL, heroku.SIDEFETCH_DATA], [undefined, undefined, undefined])
})

test('Puma does not start without a daemon to run, and says how to get one', async () => {
  const { code, log } = await runPuma({ SIDEFETCH_BIN: '/nonesuch' })
  assert.notEqual(code, 0)
  assert.match(log, /SIDEFETCH_BIN is not a program/)
})

test('a daemon that refuses its settings is logged, and pages are still served', async (t) => {
  const app = await smallApp(t, { SIDEFETCH_CONCURRENCY: 'many' })
  await app.until('the cause is logged', () => /SIDEFETCH_CONCURRENCY[^]*the daemon ended/.test(app.log))
  assert.match(await (await fetch(app.hole('http://127.0.0.1:1/'))).text(), /Loading…/)
})
