# frozen_string_literal: true

require_relative "../holes/app"
require "webmock/minitest"
require "tmpdir"
require "vcr"

VCR.configure do |config|
  config.hook_into :webmock
  config.cassette_library_dir = Dir.mktmpdir
  Minitest.after_run { FileUtils.remove_entry(config.cassette_library_dir) }
end
VCR.turn_off!

class InlineTest < HoleTest
  API = "https://api.invalid"
  PAGE = HOLE.sub(URL, "#{API}/a").freeze

  setup { sidefetch_inline! }

  test "a hole is filled on the page from WebMock's stub, with one call a page" do
    call = stub_request(:get, "#{API}/a").to_return({ body: "one" }, { body: "two" })

    assert_equal ["<b>one</b><b>one</b>", "<b>two</b>"], [visit(PAGE * 2), visit(PAGE)]
    assert_requested call, times: 2
  end

  test "the setting does the same with no helpers" do
    stub_request(:get, "#{API}/a").to_return(body: "here")

    with_config(transport: :inline) { assert_equal "<b>here</b>", visit(PAGE) }
  end

  test "the setting is refused in production" do
    Rails.stub(:env, ActiveSupport::EnvironmentInquirer.new("production")) do
      with_config(transport: :inline) { assert_raises(Sidefetch::ConfigurationError) { Sidefetch.get(API) } }
    end
  end

  test "a call that WebMock does not know fails the test" do
    assert_raises(WebMock::NetConnectNotAllowedError) { visit(PAGE) }
  end

  test "VCR records a hole's call and plays it back" do
    server = TCPServer.new("127.0.0.1", 0)
    once = Thread.new do
      socket = server.accept
      socket.gets("\r\n\r\n")
      socket.write("HTTP/1.1 200 OK\r\ncontent-length: 4\r\nconnection: close\r\n\r\nreal")
      [socket, server].each(&:close)
    end
    page = HOLE.sub(URL, "http://127.0.0.1:#{server.addr[1]}/")
    VCR.turn_on!

    assert_equal ["<b>real</b>"] * 2, Array.new(2) { VCR.use_cassette("hole") { visit(page) } }
    once.join
  ensure
    VCR.turn_off!
  end

  test "a POST is sent with its body, headers and login" do
    stub_request(:post, "#{API}/K%C3%B6ln").with(body: { n: 1 }, headers: { "x-a" => "b" }, basic_auth: %w[ann p@ss])
                                           .to_return(body: "[1]", headers: { "ETag" => "x", "Set-Cookie" => "a=b" })
    result = Sidefetch.post("https://ann:p%40ss@api.invalid/Köln", idempotent: true, json: { n: 1 },
                                                                   headers: { "x-a" => "b" })

    assert_equal [:ready, 200, [1], { "etag" => "x" }], [result.state, result.status, result.json, result.headers]
  end

  test "failures have the daemon's codes" do
    stub_request(:get, "#{API}/404").to_return(status: 404, body: "gone")
    stub_request(:get, "#{API}/slow").to_timeout
    stub_request(:get, "#{API}/down").to_raise(Errno::ECONNREFUSED)
    stub_request(:get, "#{API}/loop").to_return(status: 302, headers: { location: "/loop" })
    results = Sidefetch.get_many([*%w[404 slow down loop].map { "#{API}/#{_1}" }, "http://api.invalid:port/",
                                  { url: "http://127.0.0.1/", public_only: true }])

    assert_equal %w[http_status timeout unreachable too_many_redirects invalid_request blocked], results.map(&:error)
    assert_equal "gone", results.first.text
  end

  test "expect and max_bytes apply" do
    stub_request(:get, API).to_return(body: '{"a/b":[{"ok":true}]}')
    good, bad, cut = Sidefetch.get_many([{ url: API, expect: { "/a~1b/0/ok" => true } },
                                         { url: API, expect: { "/a~1b/1/ok" => true } }, { url: API, max_bytes: 2 }])

    assert_equal [:ready, "unexpected_body", '{"', true], [good.state, bad.error, cut.text, cut.truncated?]
  end

  test "a redirect takes no secret to another origin" do
    stub_request(:any, "#{API}/a").to_return(status: 307, headers: { location: "https://other.invalid/b?c" })
    stub_request(:get, "https://other.invalid/b?c").with { !_1.headers.key?("Authorization") }.to_return(body: "moved")
    result = Sidefetch.get("#{API}/a", headers: { authorization: "canary" })

    assert_equal ["moved", "https://other.invalid/b"], [result.text, result.final_url]
    assert_equal "blocked", Sidefetch.post("#{API}/a", idempotent: true, body: "canary").error
  end
end
