# frozen_string_literal: true

require_relative "app"

class RenderingTest < HoleTest
  test "a stored answer is rendered inline, as text" do
    stub_sidefetch URL, body: "<script>"

    assert_equal "<b>&lt;script&gt;</b>", visit(HOLE)
  end

  test "a page has one unguessable channel, and a request that it makes twice is published once" do
    html = visit("#{HOLE}#{HOLE}#{HOLE.sub('/a"', '/b"')}<%= sidefetch_channel %>")
    channels = html.scan(/cache-sidefetch-\h{32}/)

    assert_equal [4, 1], [channels.size, channels.uniq.size]
    assert_equal channels.first(2), sidefetch_requests.pluck("channel")
    refute_includes visit(HOLE), channels.first
  end

  test "a poll returns what has arrived and says what is pending" do
    html = visit(HOLE + HOLE.sub('/a"', '/b"'))
    stub_sidefetch URL, body: "here"

    assert_equal([%w[done <b>here</b>], ["pending", nil]], poll_sidefetch(html).map { _1.values_at("state", "html") })
  end

  test "a fragment is the same inline and by poll" do
    partials(all: <<~ERB)
      <%= [@secret, params.to_unsafe_h, I18n.locale, Time.zone.name, current_user, tenant, product_path(product.id),
           product_url(1), kind, day, safe, result.text].inspect %>
    ERB
    page = <<~ERB.chomp
      <%= sidefetch "#{URL}", partial: "t/all",
            locals: { product: Product.new(7), kind: { a: :b }, day: Date.new(2020, 1, 2), safe: "<i>" } %>
    ERB
    get "/login?user=ann"
    html = visit(page, locale: "de", zone: "Tokyo", theme: "dark")
    stub_sidefetch URL, body: "here"
    polled = poll_sidefetch(html).first["html"]

    assert_equal visit(page, locale: "de", zone: "Tokyo", theme: "dark"), polled
    assert_includes CGI.unescapeHTML(polled), '[nil, {}, :de, "Tokyo", "ann", "acme", "/products/7?theme=dark", ' \
                                              '"http://www.example.com/products/1?theme=dark"'
  end

  test "a partial finds others by their short names, as it would outside a hole" do
    partials(answer: "<%= render 'row', text: result.text %>", "pages/row": "<i><%= text %></i>")
    html = visit(HOLE)
    stub_sidefetch URL, body: "here"

    assert_equal ["<i>here</i>"] * 2, [poll_sidefetch(html).first["html"], visit(HOLE)]
  end

  test "a mistake in the helper's arguments raises on the page, stored answer or not" do
    stub_sidefetch URL, body: "here"
    { "partial: 't/answer', locals: { a: Object.new }" => /Unsupported argument type/,
      "partial: 't/nonesuch'" => /no partial/, "partial: 't/answer', failure: 't/nonesuch'" => /no partial/,
      "partial: 't/answer', locals: { result: 1 }" => /own/, "partial: 't/answer', tll: 1" => /unknown option/ }
      .each do |arguments, message|
      error = assert_raises(ActionView::Template::Error) { visit("<%= sidefetch '#{URL}', #{arguments} %>") }

      assert_match message, error.message
    end
  end

  test "dependent calls are published as they are discovered, each once" do
    partials(pages: <<~ERB.chomp)
      <% url = "#{URL}"; items = [] %><% while url %><% page = Sidefetch.get(url).json %>
      <% items += page["items"]; url = page["next"] %><% end %><%= items.sum %>
    ERB
    waiting = tokens(visit('<%= sidefetch partial: "t/pages" %>'))
    stub_sidefetch URL, json: { items: [1, 2], next: "#{URL}/2" }
    2.times { waiting = poll(waiting).pluck("token") }
    stub_sidefetch "#{URL}/2", json: { items: [3] }

    assert_equal "6", poll(waiting).first["html"].strip
    assert_equal [URL, "#{URL}/2"], requested
    assert_equal 1, sidefetch_requests.pluck("channel").uniq.size
  end

  test "a fragment that trips over a pending result is rendered again" do
    partials(type: "<%= Sidefetch.get('#{URL}').headers['content-type'].upcase %>")
    html = visit('<%= sidefetch partial: "t/type" %>')
    stub_sidefetch URL, json: 1

    assert_equal "APPLICATION/JSON", poll_sidefetch(html).first["html"]
  end

  test "fragments that share a memoized result all wait for it" do
    partials(memo: "<%= (request.env['memo'] ||= Sidefetch.get('#{URL}')).text %>")
    html = visit('<%= sidefetch partial: "t/memo" %>' * 2)
    stub_sidefetch URL, body: "here"

    assert_equal %w[here here], poll_sidefetch(html).pluck("html")
  end

  test "a nested hole arrives in its parent's fragment and shares its channel" do
    partials(outer: "<p>#{HOLE.sub('/a"', '/inner"')}</p>")
    html = visit(HOLE.sub("t/answer", "t/outer"))
    stub_sidefetch URL
    outer = poll_sidefetch(html).first["html"]
    stub_sidefetch "#{URL[..-2]}inner", body: "inner"

    assert_includes outer, html[/cache-sidefetch-\h+/]
    assert_equal "<b>inner</b>", poll_sidefetch(outer).first["html"]
  end

  test "a hole nested in a pending fragment is not published again at each poll" do
    partials(outer: "#{HOLE}<%= Sidefetch.get('#{URL}/slow').text %>")
    waiting = tokens(visit('<%= sidefetch partial: "t/outer" %>'))
    3.times { waiting = poll(waiting).pluck("token") }

    assert_equal [URL, "#{URL}/slow"], requested
  end

  test "only a fallback poll publishes again, with the first asked_at and at most every 10 s" do
    waiting = tokens(visit(HOLE))
    poll(waiting, reason: "fallback")
    later(11) { poll(waiting) }

    assert_equal 1, requested.size
    later(11) { 2.times { waiting = poll(waiting, reason: "fallback").pluck("token") } }

    assert_equal [sidefetch_requests.first] * 2, sidefetch_requests
  end

  test "a fragment that asks for something new every time is ended" do
    partials(restless: %(<%= Sidefetch.get("#{URL}?\#{SecureRandom.hex}").text %>))
    fragments = poll_sidefetch(visit('<%= sidefetch partial: "t/restless" %>'))
    60.times { fragments = poll(fragments.pluck("token")) if fragments.first["token"] }

    assert_includes fragments.first["html"], FAILURE
  end

  test "a fragment can wait for a job of the app's own" do
    partials(job: "<%= Rails.cache.read('job') || sidefetch_pending! %>")
    html = visit('<%= sidefetch partial: "t/job", tag: :tr %>')

    assert_match(/\A<tr /, html)
    assert_equal "pending", poll_sidefetch(html).first["state"]
    Rails.cache.write("job", "finished")

    assert_equal "finished", poll_sidefetch(html).first["html"]
  end

  test "the default failure view shows no internal message, and the app's own shows it as text" do
    partials(sorry: "<%= result.message %>", reader: "<%= Sidefetch.get('#{URL}').json %>")
    stub_sidefetch_failed URL, message: "<script>10.0.0.7"

    [HOLE, '<%= sidefetch partial: "t/reader" %>', '<%= sidefetch nil, partial: "t/answer" %>'].each do |page|
      assert_equal FAILURE, Nokogiri::HTML(visit(page)).text.strip
    end
    assert_equal "&lt;script&gt;10.0.0.7", visit(HOLE.sub(" do", ', failure: "t/sorry" do'))
  end

  test "a partial that raises spoils only itself" do
    partials(broken: "<% raise 'internal' %>", unparsable: "<% end end %>")
    broken = HOLE.sub("t/answer", "t/broken")
    html = visit([broken.sub(" do", ', failure: "t/broken" do'), HOLE.sub("t/answer", "t/unparsable"), HOLE].join)
    stub_sidefetch URL, body: "fine"

    assert_equal([FAILURE, FAILURE, "fine"], poll(tokens(html)).map { Nokogiri::HTML(_1["html"]).text.strip })
    assert_raises(ActionView::Template::Error) { visit(broken) }
    with_config(raise_errors: false) { assert_includes visit(broken), FAILURE }
  end

  test "notifications tell what happened and hold no URL" do
    events = []
    ActiveSupport::Notifications.subscribed(->(name, *, payload) { events << [name, payload] }, /\.sidefetch\z/) do
      poll_sidefetch(visit(HOLE))
    end

    assert_equal %w[ask render ask render poll], events.map { _1.first.delete_suffix(".sidefetch") }
    assert_equal [:pending], events.first.last[:states]
    refute_includes events.inspect, "example.com"
  end

  test "the script is served by the app, and no route helper hides the view helper" do
    get visit("<%= sidefetch_script_tag %>")[/src="([^"]+)"/, 1]

    assert_includes response.body, "MutationObserver"
    assert_includes response.headers["Cache-Control"], "immutable"
    assert_equal Sidefetch::Holes::Helper, PagesController.view_context_class.instance_method(:sidefetch).owner
    assert_equal "sidefetch_engine", Sidefetch::Engine.engine_name
  end
end
