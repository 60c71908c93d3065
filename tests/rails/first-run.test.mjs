// What a newcomer does: the example's one command, and the page for other languages.
import assert from 'node:assert/strict'
import { after, before, test } from 'node:test'
import { binary } from '../support/binary.mjs'
import { launchBrowser } from '../support/browser.mjs'
import { deployment } from '../support/deployment.mjs'
import { freePort } from '../support/ports.mjs'
import { root } from '../support/processes.mjs'
import { slowly, webService } from '../support/service.mjs'
import { until } from '../support/wait.mjs'
import { codeBlocks, succeed } from './docs.mjs'
import { exampleDir, exampleOnGateway, server, visitor } from './support.mjs'

let browser
before(async () => (browser = await launchBrowser()))
after(() => browser.close())

const ratesService = (t) => webService(t, () => slowly(0.3, { json: { USD: 1.08 } }))

/** How many prices the example shows once its quotes have filled in. */
async function quotesShownBy(t, app) {
  const page = await visitor(t, browser)
  await page.goto(`${app.url}/quotes`, { timeout: 60_000 })
  await page.filled()
  assert.deepEqual(page.problems, [])
  return page.locator('tr', { hasText: '€' }).count()
}

async function startExample(t, env) {
  return server(t, () => [`${exampleDir}/bin/start`], { cwd: root, env: { SERVICES_PORT: await freePort(), ...env } })
}

test('one command starts the example, with neither RabbitMQ nor memcached', async (t) => {
  const app = await startExample(t, { SIDEFETCH_BIN: binary, SIDEFETCH_LISTEN: `127.0.0.1:${await freePort()}` })
  assert.equal(await quotesShownBy(t, app), 3)
  process.kill(app.pid, 'SIGTERM')
  await until('all its processes have ended', () => !app.running, 40)
})

for (const [way, launch] of [['its one command', startExample], ['Puma in production', exampleOnGateway]]) {
  test(`the example needs only an outside gateway's four settings, started by ${way}`, async (t) => {
    const settings = { SIDEFETCH_APP_ID: '42', SIDEFETCH_KEY: 'hosted-key' }
    const site = await deployment(t, { embedded: true, hints: 'gateway', env: settings })
    const app = await launch(t, { ...settings, SIDEFETCH_URL: site.url, SIDEFETCH_SECRET: site.secret })
    assert.equal(await quotesShownBy(t, app), 2, 'the carrier that needs a credential is left out')
  })
}

test('with PUSHER_URL, pages listen on that server', async (t) => {
  const push = await deployment(t, { embedded: true, hints: 'gateway' })
  const PUSHER_URL = `${push.url.replace('//', `//${push.key}:${push.secret}@`)}/apps/${push.appId}`
  const site = await deployment(t, { embedded: true, hints: 'gateway', env: { PUSHER_URL } })
  const app = await exampleOnGateway(t, { PUSHER_URL, SIDEFETCH_URL: site.url, SIDEFETCH_SECRET: site.secret, SIDEFETCH_POLL_FALLBACK: '10m' })
  assert.equal(await quotesShownBy(t, app), 2)
})

test('every example for other languages runs', async (t) => {
  const service = await ratesService(t)
  const site = await deployment(t, { embedded: true })
  const env = { PATH: process.env.PATH, HOME: process.env.HOME, SIDEFETCH_URL: site.url, SIDEFETCH_SECRET: site.secret }
  const interpreters = { sh: ['sh', '-ec'], python: ['python3', '-c'] }
  const blocks = codeBlocks('docs/other-languages.md', service).filter(({ language }) => language in interpreters)
  const printed = []
  for (const { language, code } of blocks) printed.push(await succeed([...interpreters[language], code], { env }))

  const expected = [/"state":"pending"/, /"state":"ready"/, /^\{\}\s*\{\}\s*$/, /^pending\n1\.08\n$/]
  assert.equal(printed.length, expected.length)
  printed.forEach((output, index) => assert.match(output, expected[index]))
  await site.hinted(['cache-page-4f9c', 'cache-page-77e1'])
})
