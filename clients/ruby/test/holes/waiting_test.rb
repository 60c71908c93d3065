# frozen_string_literal: true

require_relative "app"

class WaitingTest < HoleTest
  # A daemon that has no record of anything, or cannot be reached.
  class EmptyDaemon < Sidefetch::StubTransport
    attr_accessor :down

    def reply(lookup)
      answer = Sidefetch::Answer.new(nil, lookup, Sidefetch::Clock.unix_ms)
      publish = lookup.may_publish && answer.publish? && !down
      published << lookup.message if publish
      answer.reply(published: publish, degraded: down)
    end
  end

  def with_empty_daemon
    daemon = EmptyDaemon.new
    with_config(transport: daemon) { yield daemon }
  end

  test "waiting is not rescued and cached as a failure" do
    ["json['name']", "headers['content-type'].upcase", "then { _1.status == 200 ? 'up' : raise }"].each do |read|
      partials(guarded: <<~ERB.chomp)
        <%= Rails.cache.fetch("status") { begin; Sidefetch.get("#{URL}").#{read}; rescue => e; "GitHub is down"; end } %>
      ERB

      assert_equal 1, tokens(visit('<%= sidefetch partial: "t/guarded" %>')).size
      assert_nil Rails.cache.read("status")
    end
  end

  test "a real failure can be rescued" do
    partials(guarded: "<%= (Sidefetch.get('#{URL}').json rescue 'GitHub is down') %>")
    stub_sidefetch_failed URL

    assert_equal "GitHub is down", visit('<%= sidefetch partial: "t/guarded" %>')
  end

  test "a cache block in a waiting fragment stores nothing" do
    partials(cached: "<% cache 'status' do %><%= Sidefetch.get('#{URL}').ok? ? 'up' : 'down' %><% end %>")
    html = visit('<%= sidefetch partial: "t/cached" %>')
    stub_sidefetch URL

    assert_equal "up", poll_sidefetch(html).first["html"]
    stub_sidefetch_failed URL

    assert_equal "up", poll_sidefetch(html).first["html"]
  end

  test "a cached collection in a waiting fragment stores nothing" do
    partials(list: "<%= render partial: 't/item', collection: [1], cached: true %>",
             item: "<%= Sidefetch.get('#{URL}').ok? ? 'up' : 'down' %>")
    html = visit('<%= sidefetch partial: "t/list" %>')
    stub_sidefetch URL

    assert_equal "up", poll_sidefetch(html).first["html"]
  end

  test "outside a fragment, reading a pending body is an ordinary error" do
    assert_equal "nil Sidefetch::NoAnswer",
                 visit("<% r = Sidefetch.get('#{URL}') %><%= r.status.inspect %> <%= (r.text rescue $!.class) %>")
  end

  test "a page that comes back after its answer may have expired asks anew" do
    %w[start hint fallback reconnect].each do |reason|
      with_empty_daemon do |daemon|
        waiting = tokens(visit(HOLE))
        later(70) do
          assert_equal ["pending"], poll(waiting, reason:).pluck("state")
          assert_equal [2, Sidefetch::Clock.unix_ms], [daemon.published.size, daemon.published.last["asked_at"]]
        end
      end
    end
  end

  test "a page that comes back within a long timeout publishes again" do
    waiting = tokens(visit(HOLE.sub(" do", ", timeout: 300 do")))
    later(70) { poll(waiting) }

    assert_equal [sidefetch_requests.first] * 2, sidefetch_requests
  end

  test "a page that has kept looking times out, and so in the end does one that never looks in time" do
    with_empty_daemon do
      waiting = tokens(visit(HOLE))
      later(47) { waiting = poll(waiting, reason: "fallback").pluck("token") }

      later(81) { assert_includes poll(waiting, reason: "fallback").first["html"], FAILURE }
      states = (2..5).map do |turn|
        fragment = later(turn * 70) { poll(waiting).first }
        waiting = [fragment["token"]]
        fragment["state"]
      end

      assert_equal %w[pending pending pending done], states
    end
  end

  test "the browser is told when the first request times out" do
    partials(two: "<%= Sidefetch.get_many([{ url: '#{URL}', timeout: 5 }, '#{URL}/b']).map(&:text) %>")
    now = Sidefetch::Clock.unix_ms
    html = Sidefetch::Clock.stub(:unix_ms, now) { visit('<%= sidefetch partial: "t/two" %>') }

    assert_includes html, 'data-sidefetch-timeout="5000"'
    Sidefetch::Clock.stub(:unix_ms, now + 2000) { assert_equal 3000, poll_sidefetch(html).first["timeout"] }
  end

  test "a poll after a lost socket publishes again at once" do
    waiting = tokens(visit(HOLE))
    later(1) { poll(waiting, reason: "reconnect") }

    assert_equal [sidefetch_requests.first] * 2, sidefetch_requests
  end

  test "a request that could not be published again is owed to the next poll" do
    with_empty_daemon do |daemon|
      waiting = tokens(visit(HOLE))
      daemon.down = true
      later(1) { waiting = poll(waiting, reason: "reconnect").pluck("token") }
      daemon.down = false
      later(2) { 2.times { waiting = poll(waiting).pluck("token") } }

      assert_equal 2, daemon.published.size
    end
  end
end
