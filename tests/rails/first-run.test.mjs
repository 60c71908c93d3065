// What a newcomer does: the example's one command, the Rails guide's steps, and the page for other languages.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import path from 'node:path'
import { after, before, test } from 'node:test'
import { binary } from '../support/binary.mjs'
import { launchBrowser } from '../support/browser.mjs'
import { deployment } from '../support/deployment.mjs'
import { freePort } from '../support/ports.mjs'
import { root, run, scratchDir } from '../support/processes.mjs'
import { slowly, webService } from '../support/service.mjs'
import { until } from '../support/wait.mjs'
import { exampleDir, exampleOnGateway, gemDir, rubyEnv, server, visitor } from './support.mjs'

let browser
before(async () => (browser = await launchBrowser()))
after(() => browser.close())

/** The code blocks of a page under docs/, with `service` in place of the made-up API. */
function codeBlocks(name, service) {
  const text = fs.readFileSync(`${root}/docs/${name}`, 'utf8').replaceAll('https://api.example.com', service.origin)
  return [...text.matchAll(/^```(\w+)\n([^]*?)^```/gm)].map(([, language, code]) => ({ language, code }))
}

async function succeed(command, options) {
  const { code, stdout, log } = await run(command, options)
  assert.equal(code, 0, log)
  return stdout
}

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

test("the built gem works in a new app by the guide's steps", async (t) => {
  const blocks = codeBlocks('rails.md', await ratesService(t))
  const step = (text) => blocks.find(({ code }) => code.includes(text)).code
  const secret = step('sidefetch serve').match(/SIDEFETCH_SECRET=(\S+)/)[1]
  const site = await deployment(t, { embedded: true, hints: 'gateway', env: { SIDEFETCH_SECRET: secret } })

  const home = scratchDir('new-app')
  const installed = await succeed(['gem', 'env', 'path'], { env: rubyEnv() })
  const env = { GEM_HOME: `${home}/gems`, GEM_PATH: `${home}/gems:${installed.trim()}`, SIDEFETCH_URL: site.url }
  const shell = (script, cwd) => succeed(['sh', '-ec', script], { cwd, env: rubyEnv(env) })
  await shell(`gem build --output ${home}/sidefetch.gem && cd ${home} && gem install --local --no-document sidefetch.gem`, gemDir)
  await shell('rails new shop --minimal --skip-bundle --skip-git --skip-active-record --skip-sprockets --skip-listen --skip-test', home)

  // Debian has the parts of Rails that serve pages, and not the whole.
  const cwd = `${home}/shop`
  const edit = (file, change) => fs.writeFileSync(`${cwd}/${file}`, change(fs.readFileSync(`${cwd}/${file}`, 'utf8')))
  edit('Gemfile', () => 'gem "railties"\ngem "activejob"\ngem "puma"\n')
  edit('config/application.rb', (text) => text.replace(/^require "active_model.*$/m, ''))

  edit('Gemfile', (text) => text + step('gem "sidefetch"'))
  await shell(step('sidefetch:install').replace('bundle install', 'ruby -e \'require "bundler/setup"\''), cwd)
  for (const { code } of blocks) {
    const file = code.match(/^(?:<%)?# ((?:app|config)\/\S+)/)?.[1]
    if (!file) continue
    fs.mkdirSync(path.dirname(`${cwd}/${file}`), { recursive: true })
    fs.writeFileSync(`${cwd}/${file}`, code)
  }

  const app = await server(t, (port) => ['bin/rails', 'server', '--binding', '127.0.0.1', '--port', port], { cwd, env })
  const page = await visitor(t, browser)
  assert.match(await (await page.goto(`${app.url}/rates`)).text(), /Loading…/)
  await page.getByText('1.08').waitFor()
  assert.deepEqual(page.problems, [])
})

test('every example for other languages runs', async (t) => {
  const service = await ratesService(t)
  const site = await deployment(t, { embedded: true })
  const env = { PATH: process.env.PATH, HOME: process.env.HOME, SIDEFETCH_URL: site.url, SIDEFETCH_SECRET: site.secret }
  const interpreters = { sh: ['sh', '-ec'], python: ['python3', '-c'] }
  const blocks = codeBlocks('other-languages.md', service).filter(({ language }) => language in interpreters)
  const printed = []
  for (const { language, code } of blocks) printed.push(await succeed([...interpreters[language], code], { env }))

  const expected = [/"state":"pending"/, /"state":"ready"/, /^\{\}\s*\{\}\s*$/, /^pending\n1\.08\n$/]
  assert.equal(printed.length, expected.length)
  printed.forEach((output, index) => assert.match(output, expected[index]))
  await site.hinted(['cache-page-4f9c', 'cache-page-77e1'])
})
