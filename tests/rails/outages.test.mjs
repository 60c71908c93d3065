// A page with three holes while a service is in trouble. Its time is printed; the gem's CircuitBreakerTest bounds the wait.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { launchBrowser } from '../support/browser.mjs'
import { deployment } from '../support/deployment.mjs'
import { rabbitmq } from '../support/rabbitmq.mjs'
import { webService } from '../support/service.mjs'
import { exampleApp, tokensIn, visitor } from './support.mjs'

test('a page returns during an outage, and fills in after it', async (t) => {
  const broker = await rabbitmq()
  t.after(broker.close)
  const site = await deployment(t, { gateways: 1, amqpUrl: broker.url })
  const service = await webService(t, () => ({ json: { seconds: 0 } }))
  const env = { ...site.env, SIDEFETCH_URL: site.url, SERVICES_URL: service.origin, SIDEFETCH_POLL_FALLBACK: '2s', WEB_CONCURRENCY: 0 }
  const [direct, overHttp] = await Promise.all([exampleApp(t, env), exampleApp(t, { ...env, SIDEFETCH_TRANSPORT: 'http' })])
  const browser = await launchBrowser()
  t.after(() => browser.close())
  let pages = 0
  const newUrl = (app) => `${app.url}/speeds?id=${++pages}`

  // Rails's own figure, which leaves out the time that this process waits for a core.
  async function pageMs(app) {
    const response = await fetch(newUrl(app))
    assert.equal(tokensIn(await response.text()).length, 3)
    return Number(response.headers.get('x-runtime')) * 1000
  }

  async function slowestOfTen(app) {
    let slowest = 0
    for (let count = 0; count < 10; count++) slowest = Math.max(slowest, await pageMs(app))
    return slowest
  }

  function outage(name, app, begin, end) {
    return t.test(name, async (t) => {
      const page = await visitor(t, browser)
      await page.goto(newUrl(app))
      await page.filled()
      const usual = await slowestOfTen(app)
      await begin()
      try {
        const slowest = await slowestOfTen(app)
        t.diagnostic(`slowest page: ${Math.round(slowest)} ms, against ${Math.round(usual)} ms before`)
        await page.goto(newUrl(app))
      } finally {
        await end()
      }
      await page.locator('.card').nth(2).waitFor({ timeout: 50_000 })
    })
  }

  const freeze = (find) => [() => find().signal('SIGSTOP'), () => find().signal('SIGCONT')]
  const brokerPid = Number(await broker.ctl('eval', 'list_to_integer(os:getpid()).'))
  const watermark = (fraction) => () => broker.ctl('set_vm_memory_high_watermark', fraction)
  const gateway = () => site.gateways.at(-1)

  await outage('memcached hung', direct, ...freeze(() => site.memcached.process))
  await outage('memcached down', direct, site.memcached.stop, site.memcached.start)
  await outage('the gateway hung', overHttp, ...freeze(gateway))
  await outage('the gateway down', overHttp, () => gateway().kill(), () => site.start('gateway', { port: gateway().port }))
  await outage('RabbitMQ hung', direct, ...freeze(() => ({ signal: (name) => process.kill(brokerPid, name) })))
  await outage('RabbitMQ in a memory alarm', direct, watermark(0), watermark(0.4))
  await outage('RabbitMQ down', direct, () => broker.ctl('stop_app'), () => broker.ctl('start_app'))
  assert.match(direct.log, /memcached is unavailable[^]*RabbitMQ is unavailable/)
})
