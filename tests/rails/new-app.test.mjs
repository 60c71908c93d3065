// A newly generated app, given the packaged gem by the README's steps. On Rails 8 it has generated authentication too.
import assert from 'node:assert/strict'
import fs from 'node:fs'
import path from 'node:path'
import { test } from 'node:test'
import { binary } from '../support/binary.mjs'
import { launchBrowser } from '../support/browser.mjs'
import { root, run, scratchDir } from '../support/processes.mjs'
import { slowly, webService } from '../support/service.mjs'
import { codeBlocks, succeed } from './docs.mjs'
import { rubyEnv, server, visitor } from './support.mjs'

// Debian has the parts of Rails that serve pages, and not the whole.
const PAGES_ONLY = { gems: ['railties', 'activejob', 'puma'], skip: ['active-record', 'sprockets', 'asset-pipeline', 'listen'], flags: '--minimal' }
const WHOLE = {
  gems: ['railties', 'activerecord', 'activejob', 'actionmailer', 'actioncable', 'puma', 'propshaft', 'sqlite3', 'bcrypt'],
  skip: ['javascript', 'solid', 'kamal', 'thruster', 'bootsnap', 'ci', 'action-text', 'action-mailbox', 'active-storage'],
  flags: '',
}

function write(file, text) {
  fs.mkdirSync(path.dirname(file), { recursive: true })
  fs.writeFileSync(file, text)
}

const edit = (file, change) => write(file, change(fs.readFileSync(file, 'utf8')))

function behindNginx(t, app, location) {
  const dir = scratchDir('nginx')
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((name) => `${name}_temp_path ${dir};`).join(' ')
  return server(t, (port) => {
    const site = `server { listen 127.0.0.1:${port}; ${location.replace('http://127.0.0.1:3000', app.url)} }`
    write(`${dir}/nginx.conf`, `daemon off; master_process off; pid ${dir}/pid; events {} http { access_log off; ${temporary} ${site} }`)
    return ['/usr/sbin/nginx', '-e', 'stderr', '-c', `${dir}/nginx.conf`]
  })
}

test('a new app', async (t) => {
  const service = await webService(t, () => slowly(1, { json: { USD: 1.08 } }))
  const blocks = ['README.md', 'docs/rails.md', 'docs/rails-setup.md'].flatMap((page) => codeBlocks(page, service))
  const step = (text) => blocks.find(({ code }) => code.includes(text)).code
  const home = scratchDir('new-app')
  const cwd = `${home}/shop`
  const installed = (await succeed(['gem', 'env', 'path'], { env: rubyEnv() })).trim()
  const withoutRust = process.env.PATH.split(':').filter((place) => !['cargo', 'sidefetch'].some((name) => fs.existsSync(`${place}/${name}`)))
  const env = { PATH: withoutRust.join(':'), GEM_HOME: `${home}/gems`, GEM_PATH: `${home}/gems:${installed}`, SIDEFETCH_ALLOW_NETWORKS: '127.0.0.0/8' }
  const shell = (script, where = cwd, more = {}) => succeed(['sh', '-ec', script], { cwd: where, env: rubyEnv({ ...env, ...more }), seconds: 200 })

  const versions = await shell('rails --version; ruby --version', home)
  t.diagnostic(versions.replaceAll('\n', ' '))
  const hasAuthentication = Number(versions.match(/Rails (\d+)/)[1]) >= 8
  const { gems, skip, flags } = hasAuthentication ? WHOLE : PAGES_ONLY
  // A debug build's symbols would take long to compress.
  await succeed(['strip', '-o', `${home}/daemon`, binary])
  await shell(step('bin/package').replace('bin/package', `${root}/bin/package pkg`), home, { SIDEFETCH_BIN: `${home}/daemon` })
  await shell(`rails new shop ${flags} ${['bundle', 'git', 'test', ...skip].map((part) => `--skip-${part}`).join(' ')}`, home)
  // With no source, Bundler takes the gems that are installed.
  write(`${cwd}/Gemfile`, gems.map((name) => `gem "${name}"\n`).join(''))
  if (!hasAuthentication) edit(`${cwd}/config/application.rb`, (text) => text.replace(/^require "active_model.*$/m, ''))

  await shell(step('bundle add sidefetch &&'))
  for (const { code } of blocks) {
    const file = code.match(/^(?:<%)?# ((?:app|config)\/\S+)/)?.[1]
    if (file) write(`${cwd}/${file}`, code)
  }
  // Each page then misses, and only a hint can fill it in time.
  edit(`${cwd}/app/views/rates/index.html.erb`, (text) => text.replace('/rates"', '/rates?#{rand}"'))
  env.SIDEFETCH_POLL_FALLBACK = '10m'
  if (hasAuthentication) {
    await shell('bin/rails generate authentication')
    edit(`${cwd}/config/routes.rb`, (text) => text.replace(/^end/m, `root "rates#index"\n${step('Dashboard.new')}end`))
    edit(`${cwd}/app/models/user.rb`, (text) => text.replace(/^end/m, 'def admin? = true\nend'))
    edit(`${cwd}/app/controllers/rates_controller.rb`, (text) => text.replace(/^end/m, 'allow_unauthenticated_access\nend'))
    edit(`${cwd}/app/views/rates/index.html.erb`, (text) => `<%= "Signed in" if authenticated? %>${text}`)
    edit(`${cwd}/app/views/rates/_table.html.erb`, (text) => `${text}<p>For <%= Current.user&.email_address || "a visitor" %></p>`)
    edit(`${cwd}/config/database.yml`, (text) => text.replace(/# database: path.*/, 'database: storage/production.sqlite3'))
  }
  edit(`${cwd}/config/environments/production.rb`, (text) => text.replace(/^ *config\.(force|assume)_ssl = true/gm, ''))
  const browser = await launchBrowser()
  t.after(() => browser.close())

  async function start(t, RAILS_ENV) {
    const user = 'User.create!(email_address: "ann@example.com", password: "password")'
    if (hasAuthentication) await shell(`bin/rails db:prepare; bin/rails runner '${user}'`, cwd, { RAILS_ENV })
    if (hasAuthentication && RAILS_ENV === 'production') await shell('bin/rails assets:precompile', cwd, { RAILS_ENV })
    return server(t, (port) => ['bin/rails', 'server', '--binding', '127.0.0.1', '--port', port], { cwd, env: { ...env, RAILS_ENV } })
  }

  async function assertFills(t, front, { transport = 'ws' } = {}) {
    const [page, calls] = [await visitor(t, browser), []]
    page.on('response', (response) => calls.push(response.url()))
    page.on('websocket', (socket) => socket.on('framereceived', () => calls.push(socket.url())))
    assert.match(await (await page.goto(`${front.url}/rates`)).text(), /Loading…/)
    await page.getByText('1.08').waitFor()
    if (hasAuthentication) {
      await page.getByText('For a visitor').waitFor()
      await page.goto(`${front.url}/session/new`)
      await page.fill('#email_address', 'ann@example.com')
      await page.fill('#password', 'password')
      await page.getByRole('button', { name: 'Sign in' }).click()
      await page.getByText('For ann@example.com').waitFor()
      assert.equal((await page.request.get(`${front.url}/admin/sidefetch/dashboard/data`)).status(), 200)
      assert.equal((await fetch(`${front.url}/admin/sidefetch/dashboard/data`)).status, 404)
    }
    assert.ok(calls.some((url) => url.startsWith(transport) && /\/sidefetch\/(app|poll)\//.test(url)), calls.join('\n'))
    assert.deepEqual([[...new Set(calls.map((url) => new URL(url).host))], page.problems], [[new URL(front.url).host], []])
  }

  const who = hasAuthentication ? 'a visitor and a signed-in user' : 'a visitor'
  await t.test(`fills a hole for ${who} in development`, async (t) => assertFills(t, await start(t, 'development')))

  await t.test(`fills a hole for ${who} in production behind nginx, whether or not that passes WebSockets`, async (t) => {
    const app = await start(t, 'production')
    await assertFills(t, await behindNginx(t, app, step('proxy_pass')))
    await assertFills(t, await behindNginx(t, app, step('proxy_pass').replace(/.*(Upgrade|Connection|http_version).*/g, '')), { transport: 'http' })
  })

  await t.test("runs the gem's daemon as `bundle exec sidefetch`", async () => {
    assert.match(await shell('bundle exec sidefetch --version'), /^sidefetch \d/)
  })

  await t.test('finds a daemon on the PATH with the plain gem, and says so if there is none', async () => {
    const plain = { GEM_HOME: `${home}/plain`, GEM_PATH: `${home}/plain:${installed}` }
    await shell(`gem install --local pkg/$(ls pkg | grep -v -e '-.*-'); mkdir path; ln -s ${binary} path/sidefetch`, home, plain)
    const version = (places) => run(['ruby', `${home}/plain/bin/sidefetch`, '--version'], { env: rubyEnv({ ...plain, PATH: `${env.PATH}:${places}` }) })
    assert.match((await version(`${home}/plain/bin:${home}/path`)).stdout, /^sidefetch \d/)
    assert.match((await version(`${home}/plain/bin`)).stderr, /no daemon inside, and none is on the PATH/)
  })
})
